store = declare_dependency(link_with: static_library('store', 'store.cpp', dependencies: base), dependencies: base)
