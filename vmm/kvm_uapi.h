// <linux/kvm.h>, as C sees it. Always include this instead.
#pragma once

#include <linux/stddef.h>

// Some releases of Linux 6.1's headers put an empty structure before each flexible array. In C++
// that takes up room, which changes the size of the whole, and with it the ioctl's number.
#undef __DECLARE_FLEX_ARRAY
#define __DECLARE_FLEX_ARRAY(type, name) type name[0]  // NOLINT(bugprone-macro-parentheses)

#include <linux/kvm.h>

// New in Linux 6.11.
#ifndef KVM_PRE_FAULT_MEMORY
struct kvm_pre_fault_memory {
  __u64 gpa;
  __u64 size;
  __u64 flags;
  __u64 padding[5];
};
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#endif

static_assert(sizeof(kvm_cpuid2) == 8 && sizeof(kvm_msrs) == 8 && sizeof(kvm_xsave) == 4096);
