"""Drawing a state of `lane` from above, with the road ahead of the car to the right."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from rl_deep.vehicles import road

PIXELS_PER_METER, WIDTH, HEIGHT = 6.0, 640, 300
BEHIND, AHEAD = 40, 120  # m of road
DASH_PERIOD, DASH_LENGTH = 12, 4  # m
# Points are complex numbers: the distance along the road, plus i times the offset to the left.
_OUTLINE = np.array([1, 1, -1, -1]) * road.CAR_LENGTH / 2
_OUTLINE = _OUTLINE + np.array([1j, -1j, -1j, 1j]) * road.CAR_WIDTH / 2


def draw_frame(
    state: NDArray[np.float64], obs: NDArray[np.float32], params: road.RoadParams
) -> NDArray[np.uint8]:
    """`state` and `obs` are those of one environment."""
    ego, lane_count = road.EgoState(*state[: road.EGO_SIZE]), params.lane_count
    distances = np.arange(-BEHIND, AHEAD + 1.0)
    angles = np.cumsum(
        [road.compute_road_curvature(ego, s, params.max_curvature) for s in distances]
    )
    tangents = np.exp(1j * (angles - angles[BEHIND]))
    center_line = np.cumsum(tangents) - np.cumsum(tangents)[BEHIND]

    def to_pixels(points: NDArray[np.complex128]) -> list[tuple[float, float]]:
        normals = 1j * np.interp(points.real, distances, tangents)
        positions = np.interp(points.real, distances, center_line) + points.imag * normals
        pixels = positions.conj() * PIXELS_PER_METER + WIDTH / 5 + 1j * HEIGHT / 2
        return list(zip(pixels.real, pixels.imag, strict=True))

    image = Image.new("RGB", (WIDTH, HEIGHT), "#cfe3c4")
    draw, edge = ImageDraw.Draw(image), 1j * lane_count * road.LANE_WIDTH / 2
    draw.polygon(to_pixels(np.append(distances + edge, distances[::-1] - edge)), "#555a60")
    first_dash = DASH_LENGTH - BEHIND - ego.distance % DASH_PERIOD
    for line in range(1, lane_count):
        for dash in np.arange(first_dash, AHEAD - DASH_LENGTH, DASH_PERIOD):
            start = dash + 1j * line * road.LANE_WIDTH - edge
            draw.line(to_pixels(start + np.array([0, DASH_LENGTH])), "white")
    ranges = obs[road.RANGE_COLUMN : road.CLOSING_SPEED_COLUMN]
    for ray in ranges * np.exp(1j * (np.radians(road.RAY_ANGLES) + ego.heading)):
        draw.line(to_pixels(1j * ego.offset + ray * np.linspace(0, 1, 12)), "#9aa860")
    for car in range(lane_count * road.CARS_PER_LANE):
        center = state[road.get_distance_column(car)] + 1j * road.get_lane_center(car, lane_count)
        if center.real < AHEAD - road.CAR_LENGTH:
            draw.polygon(to_pixels(center + _OUTLINE), "#E69F00")
    draw.polygon(to_pixels(1j * ego.offset + _OUTLINE * np.exp(1j * ego.heading)), "#56B4E9")
    draw.text((8, 6), f"{ego.speed:4.1f} m/s   {ego.distance:5.0f} m", "black", font_size=14)
    return np.asarray(image)
