"""The observation encoder of the Five model, which reduces a hero's observations to vectors."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from simyard.nn.linear import make_linear
from simyard.policies.five.entities import EntityEncoder, EntityGroup, create_byte_normalizer
from simyard.policies.normalization import RunningNormalizer
from simyard.policies.protocols import AllReduceMean
from simyard.simulators.moba.match import (
    ANIMATION_COUNT,
    GROUPS,
    SHEET,
    SYMBOL_COUNT,
    TEAM_SIZE,
    UNIT,
    UNIT_TYPE_COUNT,
)
from simyard.specs import EnvSpec

HERO_GROUPS = GROUPS[:2]
HERO_SETS = ("effects", "abilities", "items")
OBSERVATION_NAMES = (*GROUPS, *HERO_SETS, "sheets", "hero", "terrain", "pickups", "minimap", "raw")
IS_ME = UNIT.index("is_me")


class Widths(NamedTuple):
    """The layer widths of the Five model."""

    channels: int  # The channels of the minimap's convolutions.
    member: int  # The width of a pickup, effect, ability or item, and of an embedding.
    unit: int  # The width of a unit's encoding.
    key: int  # The leading entries of a unit's encoding, which are its attention key.
    fuser: int  # The width of the fusion layer.
    fused: int  # The leading entries of the fusion layer, which are max-pooled over the team.
    core: int  # The LSTM's hidden size.


class ObservationEncoder(nn.Module):
    """Encodes all observations. Team-level ones, such as the minimap, are encoded once per team."""

    def __init__(self, spec: EnvSpec, widths: Widths) -> None:
        super().__init__()
        member_width, unit_width, channels = widths.member, widths.unit, widths.channels
        # A hero's own row is among its allies', and is needed whole.
        self._member_widths = dict.fromkeys(GROUPS, widths.key) | {GROUPS[0]: unit_width}
        self._key_width = widths.key
        shapes = {name: field.shape[1:] for name, field in spec.obs.items()}
        planes, side, _ = shapes["minimap"]
        self.normalizers = nn.ModuleDict(
            {name: create_byte_normalizer(*shapes[name]) for name in ("minimap", "raw", "terrain")}
            | {"sheets": create_byte_normalizer(len(SHEET))}
        )
        self.minimap_encoder = nn.Sequential(
            nn.Conv2d(planes, channels, 2),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 2),
            nn.ReLU(),
            nn.Flatten(),
        )
        self.terrain_encoder = make_linear(torch.Size(shapes["terrain"]).numel(), member_width)
        self.hero_embedding, self.lane_embedding = (
            nn.Embedding(UNIT_TYPE_COUNT, member_width),
            nn.Embedding(4, member_width),
        )
        self.sets = {
            name: EntityEncoder([SYMBOL_COUNT], shapes[name][-1], member_width)
            for name in (*HERO_SETS, "pickups")
        }
        self.set_encoders = nn.ModuleList(self.sets.values())  # a ModuleDict cannot hold "items"
        self.unit_encoder = EntityEncoder([UNIT_TYPE_COUNT, ANIMATION_COUNT], len(UNIT), unit_width)
        self.group_layers = nn.ModuleDict(
            {name: make_linear(unit_width, unit_width) for name in GROUPS}
        )
        # The hero groups' layers have additional inputs, for the features that only heroes have.
        hero_feature_width = len(SHEET) + len(HERO_SETS) * member_width
        self.hero_projections = nn.ModuleDict(
            {name: make_linear(hero_feature_width, unit_width, gain=1) for name in HERO_GROUPS}
        )
        self.hero_width = 3 * member_width + (len(GROUPS) + 1) * unit_width
        self.team_width = channels * ((side - 1) // 2 - 1) ** 2 + shapes["raw"][0]

    def forward(self, features: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the hero encodings, the team encodings and each unit group's attention keys.

        They are shaped [teams x 5, hero_width], [teams, team_width] and [teams x 5, units, key].
        """
        obs = {name: features[name].flatten(0, 2) for name in OBSERVATION_NAMES}
        hero_features = self._encode_hero_features(obs)
        groups = self.unit_encoder(
            [
                EntityGroup(
                    obs[name],
                    cast(nn.Linear, layer),
                    hero_features.get(name),
                    self._member_widths[name],
                )
                for name, layer in self.group_layers.items()
            ]
        )
        is_self = obs[GROUPS[0]][..., IS_ME, None] != 0
        kind, lane = obs["hero"].long().unbind(1)
        hero_parts = [
            self.hero_embedding(kind) + self.lane_embedding(lane),
            self.terrain_encoder(self.normalizers["terrain"](obs["terrain"]).flatten(1), 0),
            self.sets["pickups"].encode_and_pool(obs["pickups"]),
            (groups[0].members * is_self).sum(1),
            *(group.pooled for group in groups),
        ]
        keys = [group.members[..., : self._key_width] for group in groups]
        planes = self.normalizers["minimap"](obs["minimap"])
        planes = planes.contiguous(memory_format=torch.channels_last)
        team_parts = [self.minimap_encoder(planes), self.normalizers["raw"](obs["raw"])]
        return torch.cat(hero_parts, dim=1), torch.cat(team_parts, dim=1), keys

    def update_normalization(self, features: Mapping[str, Tensor], mean: AllReduceMean) -> None:
        """Update all input normalizers from `features`."""
        obs = {name: features[name].flatten(0, 2) for name in OBSERVATION_NAMES}
        self.unit_encoder.update_normalization(
            torch.cat([obs[name] for name in GROUPS], dim=1), mean
        )
        for name in self.sets:
            self.sets[name].update_normalization(obs[name], mean)
        is_present = {"sheets": obs["sheets"][..., 0] != 0}
        for name, normalizer in self.normalizers.items():
            assert isinstance(normalizer, RunningNormalizer)
            normalizer.update_normalization(obs[name], mean, is_present.get(name))

    def _encode_hero_features(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return, by hero group, the [teams x 5, unit] terms to add to the heroes' unit rows."""
        sheets = self.normalizers["sheets"](obs["sheets"]).flatten(0, 1)
        pooled = (self.sets[name].encode_and_pool(obs[name].flatten(0, 1)) for name in HERO_SETS)
        combined = torch.unflatten(torch.cat([sheets, *pooled], dim=1), 0, (-1, 2, TEAM_SIZE))
        sides = zip(HERO_GROUPS, combined.unbind(1), strict=True)
        return {name: self.hero_projections[name](side.flatten(0, 1)) for name, side in sides}
