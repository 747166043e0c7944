# Each client sees only the public headers and the shared library, as a user's program does.
function(add_client name source test)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ropekit m)
  set_target_properties(${name} PROPERTIES CXX_STANDARD 17 UNITY_BUILD OFF)
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME Client.${test} COMMAND ${name})
endfunction()

add_client(c_client client.c RunsInCAndOpensARopeOfFormat1)
add_client(cpp_client client.cpp RunsInCpp17)
