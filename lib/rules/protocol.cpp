#include "lib/rules/protocol.h"

#include <nlohmann/json.hpp>

#include "lib/base/json.h"
#include "lib/base/text.h"

namespace mayfly::rules {
namespace {

std::map<std::string, std::string> read_texts(JsonObject& fields, const std::string& key) {
  std::map<std::string, std::string> texts;
  const Json* object = fields.find(key);
  if (object == nullptr || !object->is_object()) return texts;
  for (auto entry = object->begin(); entry != object->end(); ++entry) {
    if (entry->is_string()) texts[entry.key()] = entry->get<std::string>();
  }
  return texts;
}

}  // namespace

// Values and paths are in hex, because they need not be UTF-8.
std::string format_spec(const EgressSpec& spec) {
  Json secrets = Json::array();
  for (const auto& secret : spec.secrets) {
    secrets.push_back({{"name", secret.name}, {"hosts", secret.hosts}, {"value_hex", to_hex(secret.value)}});
  }
  Json ca_files = Json::array();
  for (const auto& path : spec.ca_files) ca_files.push_back(to_hex(path));
  return dump_json({{"version", protocol_version},
                    {"allow_hosts", spec.allow_hosts},
                    {"allow_urls", spec.allow_urls},
                    {"deny_hosts", spec.deny_hosts},
                    {"allow_credentials", spec.allow_credentials},
                    {"denial_text", spec.denial_text},
                    {"allow_private", spec.allow_private},
                    {"ca_files_hex", ca_files},
                    {"upstream_proxy", spec.upstream_proxy},
                    {"synthetic_range", spec.synthetic_range},
                    {"outer_addresses", spec.outer_host.addresses},
                    {"outer_loopback", spec.outer_host.loopback},
                    {"placeholders", spec.proxy_state.placeholders},
                    {"addresses", spec.proxy_state.addresses},
                    {"authority", spec.proxy_state.authority},
                    {"secrets", secrets}}) +
         "\n";
}

Result<EgressSpec> parse_spec(std::string_view line) {
  const auto json = parse_json(line);
  // The parser's own message would quote the text, which holds secrets.
  if (!json) return fail("the proxy's settings are not JSON");
  JsonObject fields(*json);
  fields.require({"version"});
  fields.integer("version", protocol_version, protocol_version);
  EgressSpec spec{
      .allow_hosts = fields.texts("allow_hosts"),
      .allow_private = fields.texts("allow_private"),
      .upstream_proxy = fields.text("upstream_proxy").value_or(""),
      .synthetic_range = fields.text("synthetic_range").value_or(""),
      .allow_urls = fields.texts("allow_urls"),
      .deny_hosts = fields.texts("deny_hosts"),
      .allow_credentials = fields.texts("allow_credentials"),
      .denial_text = fields.text("denial_text").value_or(""),
      .outer_host = {fields.texts("outer_addresses"), fields.text("outer_loopback").value_or("")}};
  for (const auto& path : fields.texts("ca_files_hex")) spec.ca_files.push_back(from_hex(path).value_or(""));
  spec.proxy_state = {read_texts(fields, "placeholders"), read_texts(fields, "addresses"),
                      fields.text("authority").value_or("")};
  for (const Json* item : fields.array("secrets")) {
    JsonObject secret(*item, "secrets");
    spec.secrets.push_back({.name = secret.text("name").value_or(""),
                            .hosts = secret.texts("hosts"),
                            .value = from_hex(secret.text("value_hex").value_or("")).value_or("")});
    TRY(secret.finish());
  }
  TRY(fields.finish());
  return spec;
}

std::string format_ready(const Result<Ready>& ready) {
  if (!ready) return dump_json({{"error", ready.error().message}, {"hint", ready.error().hint}}) + "\n";
  return dump_json({{"ca_certificate", ready->ca_certificate},
                    {"environment", ready->environment},
                    {"confinement", ready->confinement}}) +
         "\n";
}

Result<Ready> parse_ready(std::string_view line) {
  const Json json = TRY(parse_json(line));
  JsonObject fields(json);
  if (const auto error = fields.text("error")) {
    return with_hint(fail("{}", *error), fields.text("hint").value_or(""));
  }
  Ready ready{.ca_certificate = fields.text("ca_certificate").value_or(""),
              .environment = fields.texts("environment"),
              .confinement = fields.texts("confinement")};
  TRY(fields.status());
  return ready;
}

}  // namespace mayfly::rules
