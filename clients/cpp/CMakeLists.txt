# A client of simyard's env server, built from its protos alone. It installs as a CMake package:
#   find_package(simyard REQUIRED)
#   target_link_libraries(my_program PRIVATE simyard::client)
cmake_minimum_required(VERSION 3.24)
project(simyard_client VERSION 0.1.0 LANGUAGES CXX)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(grpc_modules grpc++ openssl protobuf) # Also used by simyard-config.cmake.in.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(simyard_grpc REQUIRED IMPORTED_TARGET ${grpc_modules})
find_program(SIMYARD_PROTOC protoc REQUIRED)
find_program(SIMYARD_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

set(proto_directory ${PROJECT_SOURCE_DIR}/../../protos)
set(stub_prefix ${PROJECT_BINARY_DIR}/simyard/v1/env)
set(stub_sources ${stub_prefix}.pb.cc ${stub_prefix}.grpc.pb.cc)
set(stub_headers ${stub_prefix}.pb.h ${stub_prefix}.grpc.pb.h)
add_custom_command(
  OUTPUT ${stub_sources} ${stub_headers}
  COMMAND ${SIMYARD_PROTOC} -I ${proto_directory} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=${SIMYARD_GRPC_PLUGIN} simyard/v1/env.proto
  DEPENDS ${proto_directory}/simyard/v1/env.proto)

add_library(simyard_client batch.cpp connection.cpp local_stream.cpp pool.cpp session.cpp
                           tls_diagnosis.cpp ${stub_sources})
add_library(simyard::client ALIAS simyard_client)
target_sources(
  simyard_client PUBLIC
  FILE_SET HEADERS BASE_DIRS include FILES include/simyard/client/batch.hpp
  include/simyard/client/connection.hpp include/simyard/client/pool.hpp
  PUBLIC FILE_SET stubs TYPE HEADERS BASE_DIRS ${PROJECT_BINARY_DIR} FILES ${stub_headers})
target_compile_features(simyard_client PUBLIC cxx_std_20)
target_link_libraries(simyard_client PUBLIC PkgConfig::simyard_grpc Threads::Threads)
# A unity build parses gRPC's headers once.
set_target_properties(
  simyard_client PROPERTIES EXPORT_NAME client POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON
                            UNITY_BUILD_BATCH_SIZE 0)

if(PROJECT_IS_TOP_LEVEL)
  add_executable(play play.cpp)
  target_link_libraries(play PRIVATE simyard::client)
endif()

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/simyard)
configure_package_config_file(simyard-config.cmake.in simyard-config.cmake
                              INSTALL_DESTINATION ${package_directory})
write_basic_package_version_file(simyard-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS simyard_client EXPORT simyard-targets FILE_SET HEADERS FILE_SET stubs)
install(EXPORT simyard-targets NAMESPACE simyard:: DESTINATION ${package_directory})
install(FILES ${PROJECT_BINARY_DIR}/simyard-config.cmake
              ${PROJECT_BINARY_DIR}/simyard-config-version.cmake DESTINATION ${package_directory})
