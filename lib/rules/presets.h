// What `--allow-host @NAME` and `@NAME:read` stand for. docs/network.md lists them too.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/rules/rule.h"

namespace mayfly::rules {

// Each list is separated by spaces.
struct Preset {
  std::string_view name;
  std::string_view hosts;
  // HOST/PATH. Fetching takes a POST to these. Their segments are counted, because a site may have routes
  // that end in a path of the caller's choice, and that write.
  std::string_view posts;
  // HOST/PREFIX. A folder on a host where anyone can have a folder, so that both forms may only read it.
  std::string_view shared;
};

inline constexpr Preset presets[] = {
    {"@conda", "conda.anaconda.org repo.anaconda.com"},
    {"@crates", "crates.io index.crates.io static.crates.io"},
    {"@debian", "deb.debian.org security.debian.org"},
    {"@dockerhub",
     "registry-1.docker.io auth.docker.io production.cloudflare.docker.com production.cloudfront.docker.com "
     "docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com",
     "auth.docker.io/token"},
    {"@github",
     "github.com api.github.com codeload.github.com raw.githubusercontent.com objects.githubusercontent.com "
     "release-assets.githubusercontent.com lfs.github.com github-cloud.githubusercontent.com "
     "github-cloud.s3.amazonaws.com media.githubusercontent.com",
     "github.com/{}/{}/git-upload-pack github.com/{}/{}/info/lfs/objects/batch "
     "lfs.github.com/{}/{}/objects/batch"},
    {"@go", "proxy.golang.org sum.golang.org", "", "storage.googleapis.com/proxy-golang-org-prod/"},
    {"@huggingface",
     "huggingface.co hf.co cdn-lfs.hf.co cdn-lfs-us-1.hf.co cdn-lfs-eu-1.hf.co *.cdn.hf.co *.xethub.hf.co "
     "*.xethub-eu.hf.co",
     "huggingface.co/api/models/{}/{}/paths-info/{} huggingface.co/api/datasets/{}/{}/paths-info/{} "
     "huggingface.co/{}/{}/git-upload-pack huggingface.co/datasets/{}/{}/git-upload-pack "
     "huggingface.co/{}/{}/info/lfs/objects/batch huggingface.co/datasets/{}/{}/info/lfs/objects/batch"},
    {"@internet", "*"},
    {"@maven", "repo.maven.apache.org repo1.maven.org"},
    {"@npm", "registry.npmjs.org registry.yarnpkg.com",
     "registry.npmjs.org/-/npm/v1/security/advisories/bulk registry.npmjs.org/-/npm/v1/security/audits "
     "registry.npmjs.org/-/npm/v1/security/audits/quick "
     "registry.yarnpkg.com/-/npm/v1/security/advisories/bulk "
     "registry.yarnpkg.com/-/npm/v1/security/audits registry.yarnpkg.com/-/npm/v1/security/audits/quick"},
    {"@pypi", "pypi.org files.pythonhosted.org"},
};

// The text starts with an @.
Result<std::vector<Rule>> expand_preset(std::string_view text);

// The preset, such as "@pypi", that a canonical host belongs to; empty if there is none.
std::string preset_of(std::string_view host);

inline bool is_internet(std::string_view allow_host) {
  return allow_host == "@internet" || allow_host == "@internet:read";
}

}  // namespace mayfly::rules
