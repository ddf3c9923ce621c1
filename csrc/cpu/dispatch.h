#pragma once

#include <cstdint>

#include "problem.h"

namespace reid_sparse::cpu {

// Computes the outputs that the problem asks for. With a null workspace it computes nothing.
// Returns the bytes of workspace that it needs.
using Kernel = int64_t (*)(const Problem&, void* workspace);

struct InstructionSet {
  const char* name;
  bool supported;  // by this processor
  Kernel run;
};

// Every instruction set that was built, fastest first, ended by a null name.
const InstructionSet* instruction_sets();

}  // namespace reid_sparse::cpu
