# A program looks for the others in ../bin, and so the unit tests find this one here.
writeback_for_tests = custom_target('writeback_for_tests',
  input: writeback, output: 'mayfly-writeback', command: ['ln', '-f', '@INPUT@', '@OUTPUT@'])
unit_tests += writeback_for_tests
