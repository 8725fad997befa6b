#include "proxy/request_log.h"

#include "proxy/request_check.h"

namespace mayfly::proxy {
namespace {

constexpr std::size_t max_logged_method = 32;
constexpr int forbidden = 403;

}  // namespace

RequestLog::~RequestLog() {
  while (!unanswered_.empty()) answer(0);
}

Result<> RequestLog::add(const HttpHead& head, const Result<std::string>& rule) {
  RequestRecord record{head.method.substr(0, max_logged_method),
                       std::string(path_of(head).substr(0, max_logged_path)), rule};
  if (rule) {
    TRY(journal_.has_room());
    journal_.announce(destination_, record);
    unanswered_.push_back(std::move(record));
    return {};
  }
  record.status = forbidden;
  journal_.request(destination_, record);
  has_denial_ = true;
  return {};
}

void RequestLog::answer(int status) {
  if (unanswered_.empty()) return;
  unanswered_.front().status = status;
  journal_.request(destination_, unanswered_.front());
  unanswered_.pop_front();
}

}  // namespace mayfly::proxy
