# cython: language_level=3, auto_pickle=False, emit_code_comments=False
#
# A handler for XLA's foreign function interface. It passes XLA's buffers to the driver's `perform`.

from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

cdef extern from "c_api.h" nogil:
    enum:
        XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR, XLA_FFI_Extension_Metadata, XLA_FFI_Error_Code_ABORTED
        XLA_FFI_Api_Version_STRUCT_SIZE, XLA_FFI_Error_Create_Args_STRUCT_SIZE
    ctypedef struct XLA_FFI_Extension_Base:
        int type
    ctypedef struct XLA_FFI_Api_Version:
        size_t struct_size
        void* extension_start
        int major_version, minor_version
    ctypedef struct XLA_FFI_Metadata:
        XLA_FFI_Api_Version api_version
        unsigned traits
    ctypedef struct XLA_FFI_Metadata_Extension:
        XLA_FFI_Metadata* metadata
    ctypedef struct XLA_FFI_Error_Create_Args:
        size_t struct_size
        void* extension_start
        const char* message
        int errc
    ctypedef struct XLA_FFI_Api:
        void* (*XLA_FFI_Error_Create)(XLA_FFI_Error_Create_Args*) noexcept nogil
    ctypedef struct XLA_FFI_Buffer:
        void* data
    ctypedef struct XLA_FFI_Scalar:
        void* value
    ctypedef struct XLA_FFI_Args:
        int64_t size
        void** args
    ctypedef struct XLA_FFI_Rets:
        int64_t size
        void** rets
    ctypedef struct XLA_FFI_Attrs:
        void** attrs
    ctypedef struct XLA_FFI_CallFrame:
        XLA_FFI_Extension_Base* extension_start
        const XLA_FFI_Api* api
        XLA_FFI_Args args
        XLA_FFI_Rets rets
        XLA_FFI_Attrs attrs

ctypedef int64_t (*Perform)(void* call, void** buffers) noexcept nogil

cdef enum:
    ABORTED = 2  # as in the driver's Verdict


cdef inline void* address(XLA_FFI_CallFrame* frame, int index) noexcept nogil:
    """The attributes are `call` and `perform`. XLA sorts them by name."""
    return (<void**>(<XLA_FFI_Scalar*>frame.attrs.attrs[index]).value)[0]


cdef public void* handle(void* request) noexcept nogil:
    cdef XLA_FFI_CallFrame* frame = <XLA_FFI_CallFrame*>request
    cdef XLA_FFI_Metadata* metadata
    cdef XLA_FFI_Error_Create_Args error
    cdef void** buffers
    cdef int64_t n, verdict = ABORTED
    if frame.extension_start != NULL and frame.extension_start.type == XLA_FFI_Extension_Metadata:
        metadata = (<XLA_FFI_Metadata_Extension*>frame.extension_start).metadata
        metadata.api_version.struct_size, metadata.api_version.extension_start = XLA_FFI_Api_Version_STRUCT_SIZE, NULL
        metadata.api_version.major_version, metadata.api_version.minor_version = XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR
        metadata.traits = 0
        return NULL
    buffers = <void**>malloc((frame.args.size + frame.rets.size) * sizeof(void*))
    if buffers != NULL:
        for n in range(frame.args.size):
            buffers[n] = (<XLA_FFI_Buffer*>frame.args.args[n]).data
        for n in range(frame.rets.size):
            buffers[frame.args.size + n] = (<XLA_FFI_Buffer*>frame.rets.rets[n]).data
        verdict = (<Perform>address(frame, 1))(address(frame, 0), buffers)
        free(buffers)
    if verdict != ABORTED:
        return NULL
    error.struct_size, error.extension_start = XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL
    error.message = "dynamold ran out of memory, or could not build a kernel. Call it outside jax.jit to see why."
    error.errc = XLA_FFI_Error_Code_ABORTED
    return frame.api.XLA_FFI_Error_Create(&error)
