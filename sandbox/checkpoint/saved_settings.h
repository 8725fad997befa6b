// The settings that a copy takes over from the sandbox that was saved, and which of them its caller may
// change.
#pragma once

#include "lib/policy/settings.h"
#include "lib/policy/spec.h"
#include "sandbox/checkpoint/store.h"

namespace mayfly::checkpoint {

// What a copy needs and no file may hold. It lives only in the memory of the pool that saved the sandbox.
struct Keys {
  std::map<std::string, std::string> secrets;  // values, by name
  std::string upstream_proxy;                  // with its password
  std::string authority;                       // the CA's key and certificate
};

// A request whose label of this name is the id in its `from` asks for an ordinary sandbox, and not for a
// copy. That has no parent, and of the saved settings only the labels and those that cannot change.
inline constexpr const char* setup_label = "mayfly.setup";
bool starts_from_setup(const Spec& spec);

// The spec as settings, with no secret in them. What belongs to one sandbox alone, such as its name, its log
// and its ports, is kept only for a paused one.
Policy policy_of(const Spec& spec, Kind kind);

// The saved settings, and then those that were `given`. Refuses one that would change what the guest's state
// rests on, such as its memory or its mounts.
Result<std::vector<Assignment>> inherit(const Record& record, std::vector<Assignment> given,
                                        const Keys& keys = {});

// The same for the checkpoint that `given` names with `from`. If it names none, it comes back as it is.
Result<std::vector<Assignment>> inherit_from(const Store& store, std::vector<Assignment> given);

// The names of the secrets whose values a copy needs.
std::vector<std::string> secrets_of(const Record& record);

// The saved settings alone.
Result<Spec> spec_of(const Record& record);

}  // namespace mayfly::checkpoint
