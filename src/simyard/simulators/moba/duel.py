"""The features and actions of moba/1v1. moba/obs_columns.hpp defines each feature."""

from simyard.simulators.exports import get_column_names, get_constant

FEATURES = get_column_names("moba::duel::FeatureRow")

WAIT = get_constant("moba::duel::kWait")
FORWARD = get_constant("moba::duel::kForward")
BACK = get_constant("moba::duel::kBack")
HEAL = get_constant("moba::duel::kHeal")
ATTACKS = range(get_constant("moba::duel::kAttackHero"), HEAL)
CASTS = range(get_constant("moba::duel::kCast"), get_constant("moba::duel::kActionCount"))
