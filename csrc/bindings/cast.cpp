#include "bindings/cast.h"

#include <cmath>
#include <limits>
#include <utility>

#include "core/bytes.h"
#include "logic/half.h"

namespace pyrl {
namespace {

// A bool read as a byte, since arrays can hold bytes other than 0 and 1.
struct Flag {
  uint8_t byte;
};

template <class Visit>
auto with_type(DType type, Visit visit) {
  switch (type) {
    case DType::kBool:
      return visit(Flag{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kUInt8:
      return visit(uint8_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kUInt16:
      return visit(uint16_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kUInt32:
      return visit(uint32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kUInt64:
      return visit(uint64_t{});
    case DType::kFloat16:
      return visit(Float16{});
    case DType::kBFloat16:
      return visit(BFloat16{});
    case DType::kFloat32:
      return visit(float{});
    default:
      return visit(double{});
  }
}

template <class T>
auto number(T value) {
  if constexpr (std::is_same_v<T, Flag>) {
    return int(value.byte != 0);
  } else if constexpr (std::is_class_v<T>) {
    return widen(value);
  } else {
    return value;
  }
}

// Returns whether `out` can hold `value`.
template <class To, class Number>
bool assign(To& out, Number value) {
  if constexpr (std::is_same_v<To, Flag>) {
    out.byte = value != 0;
    return (value == 0) | (value == 1);
  } else if constexpr (!std::is_integral_v<To>) {
    if constexpr (std::is_class_v<To>) {
      narrow(float(value), out);
    } else {
      out = To(value);
    }
    return int(!std::isinf(number(out))) | int(std::isinf(double(value)));
  } else if constexpr (std::is_integral_v<Number>) {
    out = To(value);
    return std::in_range<To>(value);
  } else {
    constexpr Number least = Number(std::numeric_limits<To>::min());
    constexpr Number beyond = Number(std::numeric_limits<To>::max() / 2 + 1) * 2;
    out = To(value >= least && value < beyond ? value : 0);
    return Number(out) == value;
  }
}

using CastRun = std::optional<double> (*)(const std::byte*, int64_t stride, int64_t count,
                                          std::byte*);

template <class To, class From>
std::optional<double> cast_run(const std::byte* from, int64_t stride, int64_t count,
                               std::byte* out) {
  const auto cast_one = [&](int64_t i, int64_t step) {
    const From source = read_at<From>(from + i * step);
    if constexpr (std::is_same_v<To, From>) {
      write_at(out + i * sizeof(To), source);
      return true;
    } else {
      To value;
      const bool fits = assign(value, number(source));
      write_at(out + i * sizeof(To), value);
      return fits;
    }
  };
  // The first pass has no exit, so that it can be vectorised.
  int misfits = 0;
  if (stride == sizeof(From)) {
    for (int64_t i = 0; i < count; ++i) misfits |= !cast_one(i, sizeof(From));
  } else if (sizeof(From) == 1 && std::is_same_v<To, From> && stride == 4) {
    // A stack of four frames, seen with its last axis first, as image wrappers give it.
    for (int64_t i = 0; i < count; ++i) cast_one(i, 4);
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) misfits |= !cast_one(i, stride);
  }
  for (int64_t i = 0; misfits && i < count; ++i) {
    if (!cast_one(i, stride)) return double(number(read_at<From>(from + i * stride)));
  }
  return {};
}

struct Walk {
  const View& view;
  CastRun cast;
  size_t outer_axes;
  int64_t run_stride, run_length;
  size_t run_bytes;
  std::byte* out;

  std::optional<double> from(size_t axis, const std::byte* at) {
    if (axis == outer_axes)
      return cast(at, run_stride, run_length, std::exchange(out, out + run_bytes));
    for (int64_t i = 0; i < view.shape[axis]; ++i) {
      if (const auto misfit = from(axis + 1, at + i * view.byte_stride(axis))) return misfit;
    }
    return {};
  }
};

}  // namespace

std::optional<double> cast_values(const View& view, DType type, std::byte* out) {
  if (view.count() == 0) return {};
  const CastRun cast = with_type(type, [&]<class To>(To) {
    return with_type(view.dtype, []<class From>(From) -> CastRun { return cast_run<To, From>; });
  });
  // Trailing axes that are evenly spaced make one run.
  size_t outer = view.shape.size();
  int64_t stride = int64_t(size_of(view.dtype)), length = 1;
  for (; outer > 0; --outer) {
    const int64_t axis_length = view.shape[outer - 1], axis_stride = view.byte_stride(outer - 1);
    if (length == 1) {
      stride = axis_stride;
    } else if (axis_length > 1 && axis_stride != stride * length) {
      break;
    }
    length *= axis_length;
  }
  return Walk{view, cast, outer, stride, length, length * size_of(type), out}.from(0, view.data);
}

}  // namespace pyrl
