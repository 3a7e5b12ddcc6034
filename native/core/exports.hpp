// Exports observation columns, enums and constants to Python, so that each is listed only in C++.
// simyard/simulators/exports.py looks them up by qualified name, such as "delivcoal::EgoRow". In
// each macro, `scope` is the enclosing namespace or class below `simyard`.
#pragma once

#include <map>
#include <string>

namespace simyard {

// The macros below fill this registry during static initialization.
struct Exports {
  std::map<std::string, std::string> definitions;  // The source text of each struct or enum body.
  std::map<std::string, int> constants;
};

inline Exports& get_exports() {
  static Exports exports;
  return exports;
}

}  // namespace simyard

#define SIMYARD_ADD_EXPORT(table, scope, name, value)          \
  [[maybe_unused]] static inline const bool name##IsExported = \
      ::simyard::get_exports().table.emplace(#scope "::" #name, value).second

// Defines the struct `name`, whose members are the columns of an observation row. They must all
// have the same size, and no initializers. A member that is an exported row contributes its own
// columns; qualify its type if it has another scope. An array `wait_[2]`, whose size must be a
// literal, contributes `wait_0` and `wait_1`.
#define SIMYARD_EXPORT_ROW(scope, name, ...) \
  struct name __VA_ARGS__;                   \
  SIMYARD_ADD_EXPORT(definitions, scope, name, #__VA_ARGS__)

// Defines the enum `name` with the underlying type `type`. Its enumerators have no initializers.
#define SIMYARD_EXPORT_ENUM(scope, name, type, ...) \
  enum name : type { __VA_ARGS__ };                 \
  SIMYARD_ADD_EXPORT(definitions, scope, name, #__VA_ARGS__)

// Exports the existing constant or enumerator `name`, whose value must be a whole number.
#define SIMYARD_EXPORT_CONSTANT(scope, name)     \
  static_assert(name == static_cast<int>(name)); \
  SIMYARD_ADD_EXPORT(constants, scope, name, static_cast<int>(name))
