// What a write-back has decided to do. This is a stored format, since it outlives a killed write-back.
#pragma once

#include "writeback/guards.h"
#include "writeback/transaction.h"

namespace mayfly::writeback {

// All that has been decided. Once it is saved, the write-back will be finished, whatever is killed.
struct Plan {
  Changes changes;
  GuardFindings findings;
  FolderModes folder_modes;
  std::map<std::string, std::string, std::less<>> refused;  // entries that did not arrive → why
  std::set<std::string> never_in_source;                    // removed from the review folder alone
  std::string failure;                                      // why nothing may be applied, if so
  bool is_whole = true;                                     // the stream came to its end
  bool is_doubted = false;                                  // the guest's files may be damaged
  void fields(auto& visit) {
    visit(changes, findings, folder_modes, refused, never_in_source, failure, is_whole, is_doubted);
  }
};

std::string encode_plan(const Plan& plan);
Result<Plan> decode_plan(std::string_view bytes);

}  // namespace mayfly::writeback
