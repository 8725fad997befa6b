// The records of one connection's requests, to a host that has URL rules. An allowed request's record is
// complete once its reply has a status, or the connection has ended without one.
#pragma once

#include <deque>

#include "lib/http/reader.h"
#include "proxy/journal.h"

namespace mayfly::proxy {

class RequestLog {
 public:
  RequestLog(Journal& journal, const Authority& destination) : journal_(journal), destination_(destination) {}
  RequestLog(const RequestLog&) = delete;
  RequestLog& operator=(const RequestLog&) = delete;
  ~RequestLog();

  // Fails if the journal is full, so that no request leaves without a record.
  Result<> add(const HttpHead& head, const Result<std::string>& rule);

  // For the oldest request that has no answer.
  void answer(int status);

  bool has_denial() const { return has_denial_; }

 private:
  Journal& journal_;
  const Authority& destination_;
  std::deque<RequestRecord> unanswered_;
  bool has_denial_ = false;
};

}  // namespace mayfly::proxy
