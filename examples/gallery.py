"""Renders the README's image of the pretrained policies: python examples/gallery.py FILE.png"""

import sys
from itertools import islice

from PIL import Image, ImageOps

from simyard.evaluation import EvalConfig, make_eval_env, run_episodes
from simyard.targets import load_target

TILE_SIZE, GAP = 400, 8  # pixels
# (pretrained policy, step to render, fraction to crop from each edge)
SCENES = [("bicnet-MMM2", 14, 0.25), ("hatt", 22, 0), ("hatt-capcoal", 40, 0), ("five", 200, 0)]

gallery = Image.new("RGB", (len(SCENES) * (TILE_SIZE + GAP) - GAP, TILE_SIZE), "white")
for index, (name, step_count, crop_fraction) in enumerate(SCENES):
    target, config = load_target(f"pretrained/{name}", None, {}), EvalConfig(episodes=1)
    with make_eval_env(target, config) as env:
        list(islice(run_episodes(env, target, config), step_count))
        tile = Image.fromarray(env.render(width=4 * TILE_SIZE))
    tile = ImageOps.fit(tile, (TILE_SIZE, TILE_SIZE), Image.Resampling.LANCZOS, bleed=crop_fraction)
    gallery.paste(tile, (index * (TILE_SIZE + GAP), 0))
gallery.quantize(128).save(sys.argv[1], optimize=True)
