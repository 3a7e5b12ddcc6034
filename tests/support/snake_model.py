"""A reference model of Snake's rules in plain Python, which shares no code with the simulator."""

import numpy as np

MOVE_OFFSETS = [(0, -1), (1, 0), (0, 1), (-1, 0)]  # up, right, down, left
HEAD, NECK, BODY, TAIL, FOOD, WALL = range(1, 7)


class SnakeModel:
    """One episode of Snake. Positions are (x, y), and exclude the wall."""

    def __init__(self, width, height, tail, starvation_timeout):
        self.width, self.height, self.tail = width, height, tail
        self.starvation_timeout = starvation_timeout
        self.body = [(width // 2 - i, height // 2) for i in range(3)]  # head first
        self.heading, self.steps_since_food, self.food = 1, 0, None

    def compute_move(self, action):
        """Return the heading and the head's position after `action`. Reversing goes straight."""
        heading = self.heading if (action + 2) % 4 == self.heading else action
        (x, y), (dx, dy) = self.body[0], MOVE_OFFSETS[heading]
        return heading, (x + dx, y + dy)

    def would_crash(self, action):
        """Return whether `action` moves the head into the wall or the body."""
        _, (x, y) = self.compute_move(action)
        solid_cells = self.body if self.tail == "solid" else self.body[:-1]
        return not (0 <= x < self.width and 0 <= y < self.height) or (x, y) in solid_cells

    def step(self, action):
        """Apply `action`, and return its event: crash, win, food, starved or move."""
        if self.would_crash(action):
            return "crash"
        self.heading, head = self.compute_move(action)
        self.body.insert(0, head)
        if head == self.food:
            self.steps_since_food, self.food = 0, None
            return "win" if len(self.body) == self.width * self.height else "food"
        self.body.pop()
        self.steps_since_food += 1
        is_starved = self.steps_since_food == self.starvation_timeout * len(self.body)
        return "starved" if is_starved else "move"

    def read_food(self, cells):
        """Copy the food's position from the simulator's `cells`. It must be one free cell."""
        ((y, x),) = np.argwhere(cells[1:-1, 1:-1] == FOOD)
        assert (x, y) not in self.body
        self.food = (x, y)

    def render_cells(self):
        """Return the board as the `cells` view shows it, including the wall."""
        cells = np.zeros((self.height, self.width), np.uint8)
        kinds = [HEAD, NECK, *[BODY] * (len(self.body) - 3), TAIL]
        for (x, y), kind in zip(self.body, kinds, strict=True):
            cells[y, x] = kind
        if self.food:
            cells[self.food[::-1]] = FOOD
        return np.pad(cells, 1, constant_values=WALL)
