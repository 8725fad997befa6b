// Which files are known to hold credentials.
#pragma once

#include <string_view>

namespace mayfly::workspace {

// Goes by the entry's name and that of the folder it is in, whatever their case.
bool is_credential_name(std::string_view folder_name, std::string_view name, bool is_folder);

inline constexpr std::size_t key_search_bytes = 16384;

// Goes by the file's first key_search_bytes. Source code that quotes a key is not a key.
bool is_private_key(std::string_view name, std::string_view start);

}  // namespace mayfly::workspace
