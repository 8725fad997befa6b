// The rules that --allow-url is written in, the form in which paths are compared with them, and where they
// hold.
#pragma once

#include <span>

#include "lib/rules/rule.h"

namespace mayfly::rules {

// The one spelling of a path without its query: escapes that stand for plain characters are undone, and the
// others are in upper case (RFC 3986, section 6.2.2). The result holds no `*`, `'`, `{` or space.
//
// It fails for a path that some server would read as leading out of a folder that it starts with. So a path
// that begins with a rule's prefix is under that prefix for every server.
Result<std::string> normal_path(std::string_view path);

// [METHOD[,METHOD...] ]URL, where the URL may end in a *.
Result<Rule> parse_allow_url(std::string_view text);

// The narrowest value of --allow-url that allows this request.
std::string url_rule_for(const std::string& host, const Request& request);

// The URL rules that every request to this destination must match one of. Empty if its connections are free.
//
// A plain rule frees a destination only if it names it more narrowly than every URL rule does, as
// api.example.com does beside @internet:read. So adding a wide rule never undoes a URL rule.
std::vector<const Rule*> url_rules_at(std::span<const Rule> rules, const Authority& destination);

}  // namespace mayfly::rules
