/* Names only the library with the workload, so that libgleaner.so is an indirect dependency unless it is linked too. */
int run_workload(void);
int main(void) { return run_workload(); }
