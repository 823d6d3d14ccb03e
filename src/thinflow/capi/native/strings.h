/* The element of a string tensor. Its layout is part of the ABI, so these functions are inline. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "thinflow's TF_TString needs a little-endian machine"
#endif

/* Every form starts with its size, shifted left by two bits that hold the form. */
typedef enum TF_TString_Type {
  TF_TSTR_SMALL = 0,
  TF_TSTR_LARGE = 1,
  TF_TSTR_OFFSET = 2,
  TF_TSTR_VIEW = 3,
  TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;

typedef struct TStringOwnerCApi {
  void* obj;
  void (*ref)(struct TStringOwnerCApi* self);
  bool (*unref)(struct TStringOwnerCApi* self);
} TStringOwnerCApi;

enum { TF_TString_SmallCapacity = 3 * sizeof(size_t) - 2 };

typedef struct TF_TString_Small { uint8_t size; char str[TF_TString_SmallCapacity + 1]; } TF_TString_Small;
typedef struct TF_TString_Large { size_t size, cap; char* ptr; } TF_TString_Large;
typedef struct TF_TString_Offset { uint32_t size, offset, count; } TF_TString_Offset;
typedef struct TF_TString_View { size_t size; const char* ptr; TStringOwnerCApi* owner_ref; } TF_TString_View;
typedef struct TF_TString_Raw { uint8_t raw[3 * sizeof(size_t)]; } TF_TString_Raw;

typedef struct TF_TString {
  union {
    TF_TString_Small smll;
    TF_TString_Large large;
    TF_TString_Offset offset;
    TF_TString_View view;
    TF_TString_Raw raw;
  } u;
} TF_TString;

static inline void TF_TString_Init(TF_TString* s) { memset(s, 0, sizeof *s); }

static inline TF_TString_Type TF_TString_GetType(const TF_TString* s) {
  return (TF_TString_Type)(s->u.raw.raw[0] & TF_TSTR_TYPE_MASK);
}

static inline size_t TF_TString_GetSize(const TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  if (form == TF_TSTR_SMALL) return s->u.smll.size >> 2;
  return (form == TF_TSTR_OFFSET ? s->u.offset.size : s->u.large.size) >> 2;
}

static inline size_t TF_TString_GetCapacity(const TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  if (form == TF_TSTR_SMALL) return TF_TString_SmallCapacity;
  return form == TF_TSTR_LARGE ? s->u.large.cap : 0;
}

static inline const char* TF_TString_GetDataPointer(const TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  if (form == TF_TSTR_SMALL) return s->u.smll.str;
  if (form == TF_TSTR_OFFSET) return (const char*)s + s->u.offset.offset;
  return form == TF_TSTR_LARGE ? s->u.large.ptr : s->u.view.ptr;
}

static inline void TF_TString_Dealloc(TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  if (form == TF_TSTR_LARGE) {
    free(s->u.large.ptr);
  } else if (form == TF_TSTR_VIEW && s->u.view.owner_ref) {
    s->u.view.owner_ref->unref(s->u.view.owner_ref);
  } else {
    return;
  }
  TF_TString_Init(s);
}

/* Gives `s` memory of its own for `room` bytes, and the size `size`, keeping what fits. */
static inline char* TF_TString_Rehouse(TF_TString* s, size_t size, size_t room) {
  size_t kept = TF_TString_GetSize(s) < size ? TF_TString_GetSize(s) : size;
  TF_TString fresh;
  TF_TString_Init(&fresh);
  if (room <= TF_TString_SmallCapacity) {
    fresh.u.smll.size = (uint8_t)(size << 2);
    if (kept) memcpy(fresh.u.smll.str, TF_TString_GetDataPointer(s), kept);
  } else {
    fresh.u.large.size = size << 2 | TF_TSTR_LARGE;
    fresh.u.large.cap = room | 15;
    fresh.u.large.ptr = (char*)malloc(fresh.u.large.cap + 1);
    if (kept) memcpy(fresh.u.large.ptr, TF_TString_GetDataPointer(s), kept);
    fresh.u.large.ptr[size] = 0;
  }
  TF_TString_Dealloc(s);
  *s = fresh;
  return (char*)TF_TString_GetDataPointer(s);
}

static inline char* TF_TString_ResizeUninitialized(TF_TString* s, size_t size) {
  if (size <= TF_TString_SmallCapacity || size > TF_TString_GetCapacity(s)) {
    return TF_TString_Rehouse(s, size, size);
  }
  s->u.large.size = size << 2 | TF_TSTR_LARGE;
  s->u.large.ptr[size] = 0;
  return s->u.large.ptr;
}

static inline char* TF_TString_Resize(TF_TString* s, size_t size, char fill) {
  size_t before = TF_TString_GetSize(s);
  char* bytes = TF_TString_ResizeUninitialized(s, size);
  if (size > before) memset(bytes + before, fill, size - before);
  return bytes;
}

static inline char* TF_TString_GetMutableDataPointer(TF_TString* s) {
  size_t size = TF_TString_GetSize(s);
  if (TF_TString_GetCapacity(s) == 0) return TF_TString_Rehouse(s, size, size);
  return (char*)TF_TString_GetDataPointer(s);
}

static inline void TF_TString_Reserve(TF_TString* s, size_t room) {
  size_t size = TF_TString_GetSize(s);
  if (room <= TF_TString_SmallCapacity || room <= TF_TString_GetCapacity(s)) return;
  TF_TString_Rehouse(s, size, room > size ? room : size);
}

static inline void TF_TString_ReserveAmortized(TF_TString* s, size_t room) {
  size_t present = TF_TString_GetCapacity(s);
  if (room > present) TF_TString_Reserve(s, room > 2 * present ? room : 2 * present);
}

static inline void TF_TString_AssignViewWithOwner(TF_TString* s, const char* bytes, size_t size,
                                                  TStringOwnerCApi* owner) {
  if (owner) owner->ref(owner);
  TF_TString_Dealloc(s);
  s->u.view.size = size << 2 | TF_TSTR_VIEW;
  s->u.view.ptr = bytes;
  s->u.view.owner_ref = owner;
}

static inline void TF_TString_AssignView(TF_TString* s, const char* bytes, size_t size) {
  TF_TString_AssignViewWithOwner(s, bytes, size, NULL);
}

static inline void TF_TString_AppendN(TF_TString* s, const char* bytes, size_t size) {
  size_t before = TF_TString_GetSize(s);
  if (size == 0) return;
  TF_TString_ReserveAmortized(s, before + size);
  memcpy(TF_TString_ResizeUninitialized(s, before + size) + before, bytes, size);
}

static inline void TF_TString_Append(TF_TString* s, const TF_TString* more) {
  TF_TString_AppendN(s, TF_TString_GetDataPointer(more), TF_TString_GetSize(more));
}

static inline void TF_TString_Copy(TF_TString* s, const char* bytes, size_t size) {
  char* own = TF_TString_ResizeUninitialized(s, size);
  if (size) memcpy(own, bytes, size);
}

static inline void TF_TString_Assign(TF_TString* s, const TF_TString* from) {
  const char* bytes = TF_TString_GetDataPointer(from);
  TF_TString_Type form = TF_TString_GetType(from);
  if (s == from) return;
  if (TF_TString_GetCapacity(from)) {
    TF_TString_Copy(s, bytes, TF_TString_GetSize(from));
  } else {
    TStringOwnerCApi* owner = form == TF_TSTR_VIEW ? from->u.view.owner_ref : NULL;
    TF_TString_AssignViewWithOwner(s, bytes, TF_TString_GetSize(from), owner);
  }
}

static inline void TF_TString_Move(TF_TString* s, TF_TString* from) {
  if (s == from) return;
  if (TF_TString_GetType(from) != TF_TSTR_LARGE) {
    TF_TString_Assign(s, from);
    return;
  }
  TF_TString_Dealloc(s);
  *s = *from;
  TF_TString_Init(from);
}
