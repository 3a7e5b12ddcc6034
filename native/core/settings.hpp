// A simulator's options as an untyped tree. Python declares, documents and validates them; C++ only
// reads them.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/errors.hpp"

namespace simyard {

class Settings {
 public:
  using List = std::vector<Settings>;
  using Table = std::vector<std::pair<std::string, Settings>>;

  Settings() = default;
  Settings(double number) : value_(number) {}  // Also holds booleans and integers.
  Settings(std::string text) : value_(std::move(text)) {}
  Settings(List list) : value_(std::move(list)) {}
  Settings(Table table) : value_(std::move(table)) {}

  bool is_none() const { return std::holds_alternative<std::monostate>(value_); }
  bool as_bool() const { return get_value<double>() != 0; }
  int as_int() const { return static_cast<int>(get_value<double>()); }
  float as_float() const { return static_cast<float>(get_value<double>()); }
  const std::string& as_string() const { return get_value<std::string>(); }
  const List& as_list() const { return get_value<List>(); }
  const Table& as_table() const { return get_value<Table>(); }

  // Parses a string as an enum. `names` must be in the order of the enumerators.
  template <class Enum>
  Enum as_enum(std::initializer_list<std::string_view> names) const {
    const auto found = std::ranges::find(names, as_string());
    if (found == names.end())
      throw_error<OptionError>("the simulator does not support the setting value '", as_string(),
                               "'");
    return static_cast<Enum>(found - names.begin());
  }

  const Settings& operator[](std::string_view key) const {
    for (const auto& [name, value] : as_table()) {
      if (name == key) return value;
    }
    throw_error<OptionError>("the simulator needs the setting '", key, "'");
  }

 private:
  template <class T>
  const T& get_value() const {
    if (const T* value = std::get_if<T>(&value_)) return *value;
    throw_error<OptionError>("a setting does not have the type that the simulator expects");
  }

  std::variant<std::monostate, double, std::string, List, Table> value_;
};

}  // namespace simyard
