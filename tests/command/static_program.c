// Linked statically, so nothing can be preloaded into it.
int main(void) { return 0; }
