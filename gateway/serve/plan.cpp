// The part of service.h that reads what the service is asked for: its address and its configuration.

#include <netinet/in.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "gateway/serve/service.h"
#include "lib/base/files.h"
#include "lib/base/json.h"
#include "lib/base/random.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/rules/rule.h"

namespace mayfly::serve {
namespace {

// Whoever gets this key started the server, so it has all images and may ask for any public host.
Json own_tenant(const std::string& key) {
  return {{"name", "default"},
          {"keys", Json::array({hash_of_key(key)})},
          {"max_sandboxes", 4096},
          {"max_requests", 4096},
          {"all_images", true},
          {"ceilings",
           {{"cpus", 8},
            {"memory", "8G"},
            {"disk", "32G"},
            {"timeout", "24h"},
            {"allow_hosts", Json::array({"@internet"})}}}};
}

// A reload reads it again, which a pipe does not allow.
Result<std::string> read_lasting_file(const std::string& path, Words& files) {
  struct stat status {};
  if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    return fail("{} is not a regular file", path);
  files.push_back(TRY(absolute_path(path)));
  return decode_text_file(TRY(read_file(path, MiB)));
}

// A path in the configuration starts at its folder.
Result<std::string> read_named_file(const std::string& path, const std::string& folder, ServeConfig& config) {
  std::string text = TRY(read_lasting_file(path.starts_with('/') ? path : folder + "/" + path, config.files));
  if (text.empty()) return fail("{} is empty", path);
  return text;
}

Result<> read_config(const std::string& text, const std::string& path, const std::string& own_key,
                     ServeConfig& config) {
  constexpr std::size_t least_secret = 32;
  const std::string folder = parent_path(TRY(absolute_path(path.empty() ? "." : path)));
  const pool::ServiceConfig service = TRY(pool::Config::parse(text, 0)).service;
  ConfigUpdate& update = config.update;
  if (service.certificate && service.private_key) {
    update.certificate = TRY(read_named_file(*service.certificate, folder, config));
    update.private_key = TRY(read_named_file(*service.private_key, folder, config));
  }
  config.cluster = service.cluster;
  if (service.cluster) {
    update.token_secret = trim(TRY(read_named_file(service.cluster->secret_file, folder, config)));
    if (update.token_secret.size() < least_secret || !is_utf8(update.token_secret))
      return fail("cluster.secret_file: expected at least {} random characters", least_secret);
  }
  config.uses_own_key = !service.has_tenants && !service.tenants_file;
  if (config.uses_own_key && service.cluster)
    return fail("a cluster needs tenants, so that all replicas know the same keys");

  // The tenants that the file does not list itself join its list, and are then read like the others.
  Json whole = TRY(parse_json(text));
  Json& tenants = whole["tenants"];
  if (config.uses_own_key) tenants.push_back(own_tenant(own_key));
  if (service.tenants_file) {
    const auto more = parse_json(TRY(read_named_file(*service.tenants_file, folder, config)));
    if (!more || !more->is_array()) return fail("tenants_file: expected a JSON array of tenants");
    for (const Json& tenant : *more) tenants.push_back(tenant);
  }
  update.config = dump_json(whole);
  update.gateway = TRY(pool::Config::parse(update.config, 0)).service.gateway;
  return {};
}

bool is_loopback(const rules::Address& address) {
  return rules::Range::parse("127.0.0.0/8")->contains(address) || address == rules::Address::parse("::1");
}

}  // namespace

Result<ServeConfig> ServeConfig::load(const std::string& path, const std::string& own_key) {
  ServeConfig config;
  const std::string text = path.empty() ? "{}" : TRY(read_lasting_file(path, config.files));
  if (const auto read = read_config(text, path, own_key, config); !read)
    return in_context(path, read.error());
  return config;
}

Result<> close_addresses(pool::ClusterConfig& cluster, const Words& addresses) {
  Words& closed_ranges = cluster.closed_ranges;
  for (const auto& text : addresses) {
    const auto address = rules::Address::parse(text);
    if (!address) return fail("--cluster-address: '{}' is not an IP address", text);
    const auto holds_it = [&](const std::string& range) {
      return rules::Range::parse(range)->contains(*address);
    };
    if (!rules::reserved_block(*address) && std::ranges::none_of(closed_ranges, holds_it)) {
      return with_hint(fail("the cluster's address {} is a public one, so @internet would let sandboxes "
                            "reach its neighbours",
                            text),
                       "list the ranges of the pods, the Services and the nodes in cluster.closed_ranges, "
                       "which is the chart's clusterRanges");
    }
  }
  closed_ranges.insert(closed_ranges.end(), addresses.begin(), addresses.end());
  return {};
}

Result<unsigned> parse_replica(const std::string& text) {
  const auto number = parse_number<unsigned>(text.substr(text.rfind('-') + 1));
  if (number && *number < max_replicas) return *number;
  return fail("a replica of a cluster needs --replica, with its number from 0 to {}", max_replicas - 1);
}

Result<ListenAddress> ListenAddress::parse(const ServeOptions& options, bool has_tls) {
  const std::string_view text = options.listen;
  const std::size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  if (has_brackets) host = host.substr(1, host.size() - 2);
  const auto address = rules::Address::parse(host == "localhost" ? "127.0.0.1" : host);
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (colon == std::string_view::npos || !address || !port || (!address->is_v4() && !has_brackets))
    return fail("--listen: '{}' is not ADDRESS:PORT, such as 127.0.0.1:7070 or [::]:7070", text);
  if (!is_loopback(*address) && !has_tls && !options.allows_plain_http) {
    return with_hint(
        fail("--listen {} needs TLS, or keys and secrets would cross the network in the clear", text),
        "set gateway.certificate and gateway.private_key in --config, or pass --allow-plain-http");
  }
  return ListenAddress{*address, *port};
}

Result<Fd> ListenAddress::listen() {
  sockaddr_storage place = address.with_port(port);
  auto* name = reinterpret_cast<sockaddr*>(&place);
  socklen_t size = sizeof place;
  const std::string text = rules::Authority{address.text(), port}.text();
  Fd socket = TRY(own(::socket(place.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot listen on {}", text));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  TRY(check(::bind(socket.get(), name, size), "cannot listen on {}", text));
  TRY(check(::listen(socket.get(), SOMAXCONN), "cannot listen on {}", text));
  TRY(check(::getsockname(socket.get(), name, &size), "cannot find the port of {}", text));
  // Both families have the port at the same place.
  port = ntohs(reinterpret_cast<const sockaddr_in*>(name)->sin_port);
  return socket;
}

std::string ListenAddress::url(bool has_tls) const {
  const bool is_any = address == rules::Address::from_v4(INADDR_ANY) || address == rules::Address{};
  return fmt::format("{}://{}", has_tls ? "https" : "http",
                     rules::Authority{is_any ? "localhost" : address.text(), port}.text());
}

std::string make_key() { return "e2b_" + random_hex(20); }

std::string hash_of_key(const std::string& key) { return "sha256:" + sha256(key); }

std::string client_variables(const std::string& url, const std::string& key) {
  std::string lines;
  const auto add = [&](const char* name, const std::string& value) {
    if (!value.empty()) lines += fmt::format("{}={}\n", name, shell_quote(value));
  };
  add("MAYFLY_POOL", url);
  add("MAYFLY_KEY", key);
  for (const char* name : {"E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"}) add(name, url);
  add("E2B_API_KEY", key);
  add("E2B_DOMAIN", domain_at(url.substr(url.find("//") + 2)));
  return lines.append(last_client_variable);
}

Result<> hand_out_variables(const ServeOptions& options, const std::string& lines, int output) {
  if (options.env_file.empty()) return write_all(output, lines);
  // A device or a pipe must not be replaced by a file.
  struct stat status {};
  const bool is_special = options.env_file.starts_with("/dev/std") ||
                          (::stat(options.env_file.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
  if (options.env_file == "/dev/stdout") return write_all(output, lines);
  return is_special ? write_file(options.env_file, lines)
                    : replace_file(TRY(absolute_path(options.env_file)), lines, 0600);
}

}  // namespace mayfly::serve
