#include "vmm/api.h"

#include "lib/base/version.h"
#include "vmm/read_json.h"

namespace mayfly::vmm {
namespace {

enum class When { always, before_start, after_start };

struct Route {
  std::string_view method;
  std::string_view path;  // an id follows one that ends with a slash
  When when;
  Result<> (Instance::*handle)(Instance::Request&);
};

constexpr Route routes[] = {
    {"PUT", "/actions", When::always, &Instance::act},
    {"PUT", "/balloon", When::before_start, &Instance::put_balloon},
    {"PUT", "/boot-source", When::before_start, &Instance::put_boot_source},
    {"PUT", "/dirty-pages", When::after_start, &Instance::put_dirty_pages},
    {"PUT", "/drive-limits", When::always, &Instance::put_drive_limits},
    {"PUT", "/drives/", When::before_start, &Instance::put_drive},
    {"PATCH", "/drives/", When::after_start, &Instance::patch_drive},
    {"PUT", "/entropy", When::before_start, &Instance::put_entropy},
    {"PUT", "/logger", When::before_start, &Instance::put_logger},
    {"PUT", "/machine-config", When::before_start, &Instance::put_machine},
    {"PATCH", "/machine-config", When::before_start, &Instance::patch_machine},
    {"PUT", "/metrics", When::before_start, &Instance::put_metrics},
    {"PUT", "/network-interfaces/", When::before_start, &Instance::put_interface},
    {"PATCH", "/network-interfaces/", When::after_start, &Instance::patch_interface},
    {"PUT", "/snapshot/create", When::after_start, &Instance::create_snapshot},
    {"PUT", "/snapshot/load", When::before_start, &Instance::load_snapshot},
    {"PATCH", "/vm", When::after_start, &Instance::patch_vm},
    {"PUT", "/vsock", When::before_start, &Instance::put_vsock},
};

HttpResponse fault(int status, std::string_view message) {
  return {status, fmt::format(R"({{"fault_message":{}}})", quote_json(message))};
}

Failure no_such_route(const HttpRequest& request) {
  return fail("mayfly-vmm does not support {} {}", request.method, request.path);
}

Result<std::string> get(const Instance& instance, const HttpRequest& request) {
  if (request.path == "/") return instance.describe();
  if (request.path == "/version") return R"({"firecracker_version":")" MAYFLY_VERSION R"("})";
  if (request.path == "/machine-config") return instance.machine_config();
  if (request.path == "/vm/config") return instance.full_config();
  if (request.path == "/vm/memory") return instance.describe_memory();
  return no_such_route(request);
}

Result<> change(Instance& instance, HttpRequest& request) {
  const auto* route = std::ranges::find_if(routes, [&request](const Route& each) {
    return each.method == request.method &&
           (each.path.ends_with('/') ? request.path.starts_with(each.path) : request.path == each.path);
  });
  if (route == std::end(routes)) return no_such_route(request);
  if (route->when == (instance.has_started() ? When::before_start : When::after_start)) {
    return fail("{} {} is allowed only {} the VM has started", request.method, request.path,
                instance.has_started() ? "before" : "after");
  }
  Opener opener(std::move(request.fds));
  return read_json(request.body, [&](const Json& body) {
    Instance::Request parsed{JsonObject(body), opener, request.path.substr(route->path.size())};
    return (instance.*route->handle)(parsed);
  });
}

Result<HttpResponse> answer(Instance& instance, HttpRequest& request) {
  if (request.method == "GET") {
    std::string body = TRY(get(instance, request));
    return HttpResponse{200, std::move(body)};
  }
  TRY(change(instance, request));
  return HttpResponse{204};
}

}  // namespace

Result<std::unique_ptr<HttpServer>> serve_api(EventLoop& loop, Fd listener, Instance& instance) {
  const auto handle = [&instance](HttpRequest& request) {
    const auto response = answer(instance, request);
    instance.log().write(
        response ? Log::Level::info : Log::Level::warning, "api",
        fmt::format("{} {}: {}", request.method, request.path, response ? "done" : response.error().message));
    return response ? *response : fault(400, response.error().message);
  };
  const auto refuse = [](const Error& error) { return fault(http_status(error.kind), error.message); };
  return HttpServer::create(loop, std::move(listener), {.handle = handle, .refuse = refuse});
}

}  // namespace mayfly::vmm
