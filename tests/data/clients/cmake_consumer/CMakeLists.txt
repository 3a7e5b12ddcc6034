cmake_minimum_required(VERSION 3.24)
project(consumer LANGUAGES CXX)

find_package(simyard 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE simyard::client)
