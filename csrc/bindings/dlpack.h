// The part of the DLPack 1.x ABI through which torch describes a tensor, so that pyrl needs
// neither torch's headers nor its libraries.
#pragma once

#include <cstdint>

namespace pyrl::dlpack {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kPinned = 3 };
enum TypeCode : uint8_t { kInt = 0, kUnsigned = 1, kFloat = 2, kBrainFloat = 4, kBool = 6 };

// Also the start of the struct in a "dltensor" capsule.
struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_index;
  int32_t ndim;
  uint8_t type_code;
  uint8_t type_bits;
  uint16_t type_lanes;
  int64_t* shape;
  int64_t* strides;  // in values
  uint64_t byte_offset;
};

// The table in Tensor.__dlpack_c_exchange_api__. Its functions return 0, or set a Python error.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* unused[4];
  int (*describe)(void* tensor, Tensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_index, void** out);
};

}  // namespace pyrl::dlpack
