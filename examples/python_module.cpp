// A Python module whose graph is collected. Python itself is not linked with Gleaner. python_module.py uses it.
#include <Python.h>

#include <gleaner/gc.hpp>

namespace {

/// Vertices may form cycles, which Python's collector cannot see.
struct Vertex {
  explicit Vertex(PyObject* value) : label(Py_NewRef(value)) {}
  Vertex(const Vertex&) = delete;
  Vertex& operator=(const Vertex&) = delete;
  /// It runs on the collector's thread, so it takes the GIL.
  ~Vertex() {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(label);
    PyGILState_Release(state);
  }

  PyObject* label;
  gleaner::vector<Vertex*> neighbours;
};

/// Python's memory is scanned like any other, so a plain pointer keeps the vertex.
struct Handle {
  PyObject base;
  Vertex* vertex;
};

PyTypeObject* handle_type;

Vertex*& vertex_of(PyObject* handle) { return reinterpret_cast<Handle*>(handle)->vertex; }

PyObject* wrap(Vertex* vertex) {
  PyObject* handle = PyType_GenericAlloc(handle_type, 0);
  if (handle != nullptr) vertex_of(handle) = vertex;
  return handle;
}

PyObject* create(PyTypeObject* /*type*/, PyObject* arguments, PyObject* /*keywords*/) try {
  PyObject* label = nullptr;
  return PyArg_ParseTuple(arguments, "O", &label) != 0 ? wrap(gleaner::gc_new<Vertex>(label)) : nullptr;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

void release(PyObject* handle) {
  // Python's free lists are scanned too, so a pointer that stayed here would keep the vertex.
  vertex_of(handle) = nullptr;
  PyObject_Free(handle);
  Py_DECREF(handle_type);
}

PyObject* connect(PyObject* self, PyObject* arguments) try {
  PyObject* other = nullptr;
  if (PyArg_ParseTuple(arguments, "O!", handle_type, &other) == 0) return nullptr;
  vertex_of(self)->neighbours.push_back(vertex_of(other));
  Py_RETURN_NONE;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

PyObject* neighbour(PyObject* self, PyObject* arguments) {
  Py_ssize_t index = 0;
  if (PyArg_ParseTuple(arguments, "n", &index) == 0) return nullptr;
  const gleaner::vector<Vertex*>& all = vertex_of(self)->neighbours;
  if (static_cast<std::size_t>(index) >= all.size()) return PyErr_Format(PyExc_IndexError, "no neighbour %zd", index);
  return wrap(all[static_cast<std::size_t>(index)]);
}

PyObject* label(PyObject* self, PyObject* /*unused*/) { return Py_NewRef(vertex_of(self)->label); }

/// For a call that waits for destructors, which need the GIL.
template <void (*Call)()>
PyObject* without_gil(PyObject* /*module*/, PyObject* /*unused*/) {
  PyThreadState* state = PyEval_SaveThread();
  Call();
  PyEval_RestoreThread(state);
  Py_RETURN_NONE;
}

void stop() { gleaner::stop_destructors(); }

PyMethodDef methods[] = {{"connect", connect, METH_VARARGS, "Adds an edge to another vertex."},
                         {"neighbour", neighbour, METH_VARARGS, "Gives the vertex at the end of the nth edge."},
                         {"label", label, METH_NOARGS, "Gives the object that the vertex was made with."},
                         {}};
PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(create)},
                       {Py_tp_dealloc, reinterpret_cast<void*>(release)},
                       {Py_tp_methods, methods},
                       {}};
PyType_Spec handle_spec{"graph.Vertex", sizeof(Handle), 0, Py_TPFLAGS_DEFAULT, slots};

PyMethodDef functions[] = {
    {"collect", without_gil<gleaner::collect>, METH_NOARGS, "Destroys the vertices that are unreachable."},
    {"_stop", without_gil<stop>, METH_NOARGS, nullptr},
    {}};
PyModuleDef definition{PyModuleDef_HEAD_INIT, "graph", nullptr, -1, functions, nullptr, nullptr, nullptr, nullptr};

/// A thread that asks for the GIL while Python shuts down is ended, which aborts the process inside a destructor. The
/// functions of `atexit` run before that.
bool stop_destructors_at_exit(PyObject* module) {
  PyObject* atexit = PyImport_ImportModule("atexit");
  if (atexit == nullptr) return false;
  PyObject* result = PyObject_CallMethod(atexit, "register", "N", PyObject_GetAttrString(module, "_stop"));
  Py_DECREF(atexit);
  Py_XDECREF(result);
  return result != nullptr;
}

}  // namespace

PyMODINIT_FUNC PyInit_graph() {
  handle_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&handle_spec));
  PyObject* module = handle_type != nullptr ? PyModule_Create(&definition) : nullptr;
  if (module == nullptr) return nullptr;
  if (PyModule_AddType(module, handle_type) != 0 || !stop_destructors_at_exit(module)) Py_CLEAR(module);
  return module;
}
