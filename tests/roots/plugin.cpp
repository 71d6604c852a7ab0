// A library for dlopen, with a static and a dynamically allocated thread-local.

extern "C" void* static_slot() {
  static void* slot;
  return &slot;
}

extern "C" void* thread_slot() {
  static thread_local void* slot;
  return &slot;
}
