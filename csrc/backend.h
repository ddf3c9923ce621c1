// The entry points of one build of the kernels.
#pragma once

#include "problem.h"

namespace reid_sparse {

struct Backend {
  int64_t (*product)(const Product&, const Launch&);
  int64_t (*contraction)(const Contraction&, const Launch&);
  int64_t (*pairs)(const Pairs&, const Launch&);    // CPU only
  int64_t (*update)(const Update&, const Launch&);  // CPU only
};

namespace cpu {
namespace baseline {
extern const Backend kBackend;
}
namespace avx2 {
extern const Backend kBackend;
}
namespace avx512 {
extern const Backend kBackend;
}
namespace avx512bf16 {
extern const Backend kBackend;
}
}  // namespace cpu

namespace cuda {
extern const Backend kBackend;
}

}  // namespace reid_sparse
