/* Starts the interpreter, makes handles, and lets tensors and NumPy arrays share memory. */
#undef Py_InitializeEx
#define NPY_NO_DEPRECATED_API NPY_API_VERSION
#include <Python.h>
#include <dlfcn.h>
#include <numpy/arrayobject.h>

#include "values.h"

/* The interpreter is never finalized: the host's own destructors may still delete handles. */
static void run_exit_handlers(void) {
  PyGILState_STATE state = PyGILState_Ensure();
  PyRun_SimpleString("import atexit; atexit._run_exitfuncs()");
  PyGILState_Release(state);
}

/* cffi calls this in place of Py_InitializeEx, which would import from the base Python. */
void thinflow_start_python(int unused) {
  if (Py_IsInitialized()) return;
  /* Extension modules expect Python's symbols to be global, however the host has opened us. */
  dlopen(THINFLOW_LIBPYTHON, RTLD_NOW | RTLD_GLOBAL);
  PyPreConfig before;
  PyPreConfig_InitIsolatedConfig(&before);
  before.utf8_mode = 1;
  PyStatus outcome = Py_PreInitialize(&before);
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  config.isolated = 0;
  config.user_site_directory = 1;
  config.buffered_stdio = 0;
  if (!PyStatus_Exception(outcome)) {
    outcome = PyConfig_SetBytesString(&config, &config.executable, THINFLOW_PYTHON);
  }
  if (!PyStatus_Exception(outcome)) outcome = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(outcome)) Py_ExitStatusException(outcome);
  atexit(run_exit_handlers);
}

static PyObject* numpy_dtypes; /* By TF_DataType. */
static long borrowed_blocks;

static void release_array(void* data, size_t size, void* array) {
  if (!Py_IsInitialized()) return;
  PyGILState_STATE state = PyGILState_Ensure();
  Py_DECREF((PyObject*)array);
  PyGILState_Release(state);
}

/* The same, for memory of a device. Its address tells such a block from one of an array. */
static void release_owner(void* data, size_t size, void* owner) {
  release_array(data, size, owner);
}

static void release_block(PyObject* capsule) {
  Block* block = PyCapsule_GetPointer(capsule, NULL);
  borrowed_blocks -= block->is_callers;
  if (!block->is_callers) return thinflow_drop(block);
  /* A caller's deallocator may wait for another thread, or call us. */
  PyObject *kind, *error, *traceback;
  PyErr_Fetch(&kind, &error, &traceback);
  Py_BEGIN_ALLOW_THREADS thinflow_drop(block);
  Py_END_ALLOW_THREADS PyErr_Restore(kind, error, traceback);
}

static PyObject* strings_of(const TF_Tensor* tensor) {
  PyObject* array = PyArray_SimpleNew(tensor->rank, (npy_intp*)tensor->dims, NPY_OBJECT);
  const TF_TString* text = tensor->block->data;
  for (npy_intp i = 0; array && i < PyArray_SIZE((PyArrayObject*)array); i++, text++) {
    PyObject** place = (PyObject**)PyArray_DATA((PyArrayObject*)array) + i;
    *place = PyBytes_FromStringAndSize(TF_TString_GetDataPointer(text), TF_TString_GetSize(text));
    if (!*place) Py_CLEAR(array);
  }
  return array;
}

static PyObject* array_of(const TF_Tensor* tensor, PyObject* number) {
  Block* block = tensor->block;
  size_t item_size = thinflow_item_size(tensor->dtype);
  if (block->release == release_owner) {
    return PyErr_Format(PyExc_ValueError, "A TF_Tensor is in a device's memory, not the host's.");
  }
  if (!item_size && block->release == release_array) return Py_NewRef((PyObject*)block->argument);
  if (!item_size || (size_t)TF_TensorElementCount(tensor) > block->size / item_size) {
    return PyErr_Format(PyExc_ValueError, "A TF_Tensor of dtype %d and %zu bytes does not hold "
                        "the elements that its shape asks for.", tensor->dtype, block->size);
  }
  if (tensor->dtype == TF_STRING) return strings_of(tensor);
  PyObject* dtype = PyObject_GetItem(numpy_dtypes, number);
  if (!dtype) return NULL;
  PyObject* array = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr*)dtype, tensor->rank,
                                         (npy_intp*)tensor->dims, NULL, block->data,
                                         block->data ? NPY_ARRAY_CARRAY : 0, NULL);
  if (!array) return NULL;
  atomic_fetch_add(&block->references, 1);
  borrowed_blocks += block->is_callers;
  PyArray_SetBaseObject((PyArrayObject*)array, PyCapsule_New(block, NULL, release_block));
  return array;
}

/* read_tensor(address) -> (dtype number, array). Only strings are copied. */
static PyObject* read_tensor(PyObject* self, PyObject* address) {
  const TF_Tensor* tensor = PyLong_AsVoidPtr(address);
  if (!tensor) return PyErr_Format(PyExc_ValueError, "A TF_Tensor is NULL.");
  PyObject* number = PyLong_FromLong(tensor->dtype);
  return Py_BuildValue("NN", number, array_of(tensor, number));
}

static TF_Tensor* string_tensor(PyArrayObject* array) {
  TF_Tensor* tensor = thinflow_allocate(TF_STRING, PyArray_DIMS(array), PyArray_NDIM(array));
  for (npy_intp i = 0; tensor && i < PyArray_SIZE(array); i++) {
    char* bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(((PyObject**)PyArray_DATA(array))[i], &bytes, &size) < 0) {
      TF_DeleteTensor(tensor);
      return NULL;
    }
    TF_TString_Copy((TF_TString*)tensor->block->data + i, bytes, size);
  }
  return tensor;
}

/* new_tensor(dtype number, array) -> address. It shares the array's memory if that is aligned. */
static PyObject* new_tensor(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  TF_DataType dtype = PyLong_AsLong(arguments[0]);
  PyArrayObject* array = (PyArrayObject*)PyArray_FROM_OF(arguments[1], NPY_ARRAY_C_CONTIGUOUS);
  if (!array) return NULL;
  const int64_t* dims = PyArray_DIMS(array);
  void* data = PyArray_DATA(array);
  size_t size = PyArray_NBYTES(array);
  bool share = !TF_DataTypeSize(dtype) || (uintptr_t)data % TF_TensorDefaultAlignment() == 0;
  TF_Tensor* tensor;
  if (dtype == TF_STRING) {
    tensor = string_tensor(array);
  } else if (share) {
    tensor = thinflow_adopt(dtype, dims, PyArray_NDIM(array), data, size, release_array,
                            Py_NewRef(array));
  } else if ((tensor = TF_AllocateTensor(dtype, dims, PyArray_NDIM(array), size))) {
    memcpy(tensor->block->data, data, size);
  }
  Py_DECREF(array);
  return tensor ? PyLong_FromVoidPtr(tensor) : PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

/* show_memory(address of a TF_Tensor, data, size, owner): the tensor shows memory of a device. */
static PyObject* show_memory(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  Block* block = ((TF_Tensor*)PyLong_AsVoidPtr(arguments[0]))->block;
  block->release(block->data, block->size, block->argument);
  block->data = PyLong_AsVoidPtr(arguments[1]);
  block->size = PyLong_AsSize_t(arguments[2]);
  block->release = release_owner;
  block->argument = Py_NewRef(arguments[3]);
  Py_RETURN_NONE;
}

/* memory_of(address) -> (dtype number, shape, owner), or None for a tensor in main memory. */
static PyObject* memory_of(PyObject* self, PyObject* address) {
  const TF_Tensor* tensor = PyLong_AsVoidPtr(address);
  if (tensor->block->release != release_owner) Py_RETURN_NONE;
  PyObject* shape = PyArray_IntTupleFromIntp(tensor->rank, (npy_intp*)tensor->dims);
  return Py_BuildValue("iNO", tensor->dtype, shape, (PyObject*)tensor->block->argument);
}

/* How many arrays show memory that has a caller's deallocator. */
static PyObject* count_borrowed(PyObject* self, PyObject* none) {
  return PyLong_FromLong(borrowed_blocks);
}

/* A handle is the address of a Python object, and owns one reference to it. */
static PyObject* object_at(PyObject* self, PyObject* address) {
  PyObject* object = PyLong_AsVoidPtr(address);
  return object ? Py_NewRef(object) : PyErr_Format(PyExc_ValueError, "A handle is NULL.");
}

static PyObject* keep(PyObject* self, PyObject* object) {
  return PyLong_FromVoidPtr(object == Py_None ? NULL : Py_NewRef(object));
}

static PyObject* drop(PyObject* self, PyObject* address) {
  Py_XDECREF((PyObject*)PyLong_AsVoidPtr(address));
  Py_RETURN_NONE;
}

/* The characters of a str or bytes, which last as long as it does. */
static PyObject* text_address(PyObject* self, PyObject* text) {
  const char* start = PyBytes_Check(text) ? PyBytes_AsString(text) : PyUnicode_AsUTF8(text);
  return start ? PyLong_FromVoidPtr((void*)start) : NULL;
}

/* Unlike a call through cffi, this keeps the GIL. */
static PyObject* clear_status(PyObject* self, PyObject* address) {
  TF_Status* status = PyLong_AsVoidPtr(address);
  if (status) TF_SetStatus(status, TF_OK, NULL);
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"object_at", object_at, METH_O},
    {"keep", keep, METH_O},
    {"drop", drop, METH_O},
    {"text_address", text_address, METH_O},
    {"clear_status", clear_status, METH_O},
    {"read_tensor", read_tensor, METH_O},
    {"new_tensor", (PyCFunction)new_tensor, METH_FASTCALL},
    {"show_memory", (PyCFunction)show_memory, METH_FASTCALL},
    {"memory_of", memory_of, METH_O},
    {"count_borrowed", count_borrowed, METH_NOARGS},
    {NULL},
};

/* A module of the functions above. The caller holds the GIL. */
PyObject* thinflow_objects(PyObject* dtypes) {
  import_array();
  numpy_dtypes = Py_NewRef(dtypes);
  PyObject* module = PyModule_New("objects");
  if (module && PyModule_AddFunctions(module, methods) < 0) Py_CLEAR(module);
  return module;
}
