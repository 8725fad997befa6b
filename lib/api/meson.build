api = declare_dependency(
  link_with: static_library('api',
    'answers.cpp',
    'client.cpp',
    'refusal.cpp',
    'routes.cpp',
    dependencies: [base64, http]),
  dependencies: [base64, http])
