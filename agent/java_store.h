// Java reads no PEM bundle, so it gets the same roots in a store of its own kind.
#pragma once

#include <string>
#include <string_view>

namespace mayfly::agent {

// A JKS file, which every Java reads, with the customary password `changeit`.
std::string make_java_store(std::string_view bundle);

}  // namespace mayfly::agent
