// Splits the results stream of a cell of Python into what it showed. The guest may have forged any of it.
#pragma once

#include <functional>

#include "agent/session_protocol.h"

namespace mayfly {

class CellOutputReader {
 public:
  using Take = std::function<Result<>(agent::CellOutput& output)>;

  Result<> feed(std::string_view bytes, const Take& take);

 private:
  std::string pending_;
};

}  // namespace mayfly
