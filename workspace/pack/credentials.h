// Which files are known to hold credentials.
#pragma once

#include <string>
#include <string_view>

namespace mayfly::workspace {

// Goes by the entry's name and that of the folder it is in, whatever their case.
bool is_credential_name(std::string_view folder_name, std::string_view name, bool is_folder);

inline constexpr std::size_t key_search_bytes = 16384;

// Goes by the file's first key_search_bytes. Source code that quotes a key is not a key.
bool is_private_key(std::string_view name, std::string_view start);

// Whether it is a package manager's settings, where a token may stand beside the registry's address.
bool may_hold_tokens(std::string_view name);

// Such a file without the lines that hold a secret. A reference to a variable is not a secret.
std::string without_tokens(std::string_view settings);

// One line with no user, password or query in its URLs. Only SSH keeps its user, which names an account.
std::string without_url_secrets(std::string_view line, bool keep_queries = false);

// The same for each line of a reflog or of FETCH_HEAD.
std::string log_without_secrets(std::string_view log);

// Whether the text contains any of these words, which spaces separate.
bool contains_any(std::string_view text, std::string_view words);

}  // namespace mayfly::workspace
