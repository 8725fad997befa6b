// API requests: the HTTP server, JSON, and the VMM's request bodies. No path in a request is opened.
#include <sys/socket.h>

#include "lib/base/unix_socket.h"
#include "lib/http/server.h"
#include "tests/fuzz/target.h"
#include "vmm/boot.h"
#include "vmm/load_request.h"
#include "vmm/read_json.h"

namespace mayfly::fuzz {
namespace {

using namespace vmm;

enum Layer : std::uint8_t { body_alone, over_http };

constexpr std::size_t max_body_size = 512;

Result<VmConfig> read_config(std::string_view text) {
  VmConfig config;
  TRY(read_json(text, [&config](const Json& json) -> Result<> {
    config = TRY(parse_vm_config(JsonObject(json)));
    return {};
  }));
  return config;
}

// A configuration holds the body of every PUT but one. A snapshot stores it, so it must read back.
Result<> read_body(std::string_view text) {
  return read_json(text, [](const Json& json) -> Result<> {
    if (JsonObject(json).find("snapshot_path") != nullptr) {
      VmConfig saved{
          .drives = {{"root", "fd:0"}}, .interfaces = {{"eth0", "tap"}}, .vsock = VsockConfig{3, "v"}};
      return apply_overrides(TRY(parse_load_request(JsonObject(json))), saved);
    }
    const VmConfig config = TRY(parse_vm_config(JsonObject(json)));
    if (config.boot_source) kernel_command_line(config);
    const auto again = read_config(to_json(config));
    EXPECT(again && to_json(*again) == to_json(config));
    return {};
  });
}

void serve(Input& input) {
  static const std::string path = scratch() + "/api";
  static const Fd listener = listen_unix(path).value();
  const auto handle = [](const HttpRequest& request) {
    EXPECT(request.body.size() <= max_body_size);
    const auto read = read_body(request.body);
    return read ? HttpResponse{} : HttpResponse{400, quote_json(read.error().message)};
  };
  const auto refuse = [](const Error& error) {
    return HttpResponse{http_status(error.kind), quote_json(error.message)};
  };
  const auto loop = EventLoop::create().value();
  const auto server =
      HttpServer::create(*loop, duplicate(listener.get()).value(), {handle, refuse, max_body_size}).value();
  const Fd client = connect_unix(path).value();
  const auto turn = [&] {
    server->expire();
    EXPECT(loop->run_once(Clock::now()));
  };
  turn();
  // Each part arrives by itself; one that starts with '+' brings a descriptor.
  for (int count = 0; count < 32 && !input.empty(); ++count) {
    const std::string_view bytes = input.part();
    const std::vector<int> fds(bytes.starts_with('+') ? 1 : 0, listener.get());
    if (!send_all(client.get(), bytes.substr(fds.size()), fds, Clock::now())) break;
    turn();
  }
  ::shutdown(client.get(), SHUT_WR);
  turn();
}

}  // namespace

void run(Input input) {
  if (input.byte() % 2 == over_http) return serve(input);
  (void)read_body(input.rest());
}

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (
      const char* body : {
          R"({"machine-config":{"vcpu_count":2,"mem_size_mib":256,"smt":true,"huge_pages":"Transparent"}})",
          R"({"boot-source":{"kernel_image_path":"k","initrd_path":"\u00e9","boot_args":"panic=1 -- x"}})",
          R"({"drives":[{"drive_id":"a","path_on_host":"none:","is_root_device":false,"rate_limiter":)"
          R"({"bandwidth":{"size":9,"refill_time":1,"one_time_burst":2},"ops":{"size":0,"refill_time":1}}},)"
          R"({"drive_id":"b","path_on_host":"fd:0","is_root_device":true,"partuuid":"0-1","cache_type":"Writeback"}]})",
          R"({"network-interfaces":[{"iface_id":"e","host_dev_name":"t","guest_mac":"06:00:AC:10:00:02","mtu":1500}]})",
          R"({"vsock":{"guest_cid":3,"uds_path":"v"},"entropy":{},"balloon":null,"pmem":[]})",
          R"({"snapshot_path":"s","mem_backend":{"backend_type":"File","backend_path":"m"},"resume_vm":true,)"
          R"("drive_overrides":[{"drive_id":"root","path_on_host":"d"}],"vsock_override":{"uds_path":"w"}})",
          R"({"snapshot_path":"s","mem_file_path":"m","network_overrides":[{"iface_id":"eth0","host_dev_name":"t"}]})",
      }) {
    all.push_back(pack(body_alone) + body);
  }
  for (const std::string& stream : {
           part("+PUT /entropy?a=b HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}GET / HT") + "TP/1.0\r\n\r\n",
           part("PATCH /vm HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n") +
               "2\r\n{}\r\n0\r\nTrailer: x\r\n\r\n",
           part("HEAD / HTTP/1.1\r\nEmpty:\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n") + "more",
       }) {
    all.push_back(pack(over_http) + stream);
  }
  return all;
}

}  // namespace mayfly::fuzz
