// The price that is touched with a given probability, from 1% to 50%. It is the rule of the Python
// client's levels.py: between the forecast levels, the log distance is linear in Φ⁻¹(1 − p / 2).

export const DOWN = -1, UP = 1;

// Each forecast level's probability, and its field in either direction, from the nearest.
export const LEVELS = [50, 25, 10, 5, 1].map((chance) => ({
  probability: chance / 100,
  [DOWN]: `low_q${String(chance).padStart(2, "0")}`,
  [UP]: `high_q${100 - chance}`,
}));

const known = new Map();

// Newton's method on Φ(z) − ½ = φ(z)·(z + z³/3 + z⁵/15 + …).
function zOf(probability) {
  if (known.has(probability)) return known.get(probability);
  let z = 0;
  for (let step = 0; step < 12; step++) {
    let sum = 0;
    for (let n = 1, term = z; n < 99; n += 2, term *= (z * z) / n) sum += term;
    z += ((1 - probability) / 2) * Math.sqrt(2 * Math.PI) * Math.exp((z * z) / 2) - sum;
  }
  known.set(probability, z);
  return z;
}

// Null if there is no row, it lacks the levels, or no price on that side of the close is so likely.
export function touchPrice(row, probability, way) {
  if (row?.low_q05 == null) return null;
  let distance = 0, reached = 0, from = 0;
  for (const level of LEVELS) {
    const to = zOf(level.probability), further = Math.max(0, way * row[level[way]] - reached);
    distance += further * Math.min(1, Math.max(0, (zOf(probability) - from) / (to - from)));
    reached += further;
    from = to;
  }
  return distance > 0 ? row.close * Math.exp(way * distance) : null;
}
