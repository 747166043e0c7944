include(GoogleTest)

add_subdirectory(model)
