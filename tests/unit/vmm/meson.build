# The init of the guests that tests/vm/test_vmm_*.py boot.
executable('test_guest', 'test_guest.cpp', link_args: ['-static-pie', '-s'], override_options: ['b_sanitize=none'])
