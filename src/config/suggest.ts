/** The candidate that the user most likely meant, if any is close enough. */
export function closest(typed: string, candidates: Iterable<string>): string | undefined {
  const wanted = typed.slice(0, 100).toLowerCase();
  let best: string | undefined;
  let bestDistance = Math.floor(wanted.length / 4) + 2;
  let shortestContaining: string | undefined;
  for (const candidate of candidates) {
    const name = candidate.toLowerCase();
    const distance = editDistance(wanted, name);
    if (distance < Math.min(bestDistance, wanted.length)) [best, bestDistance] = [candidate, distance];
    const contains = wanted.length > 3 && name.includes(wanted);
    if (contains && name.length < (shortestContaining?.length ?? Infinity)) shortestContaining = candidate;
  }
  return bestDistance <= 1 ? best : (shortestContaining ?? best);
}

/** The end of a message about an unknown name. Empty when nothing is close. */
export function didYouMean(typed: string, candidates: Iterable<string>, prefix = ''): string {
  const meant = closest(typed, candidates);
  return meant === undefined ? '' : `; did you mean ${prefix}${meant}?`;
}

function editDistance(one: string, other: string): number {
  let above = Array.from({ length: other.length + 1 }, (_, index) => index);
  for (let row = 0; row < one.length; row++) {
    const costs = [row + 1];
    for (let column = 0; column < other.length; column++) {
      const replace = (above[column] ?? 0) + (one[row] === other[column] ? 0 : 1);
      costs.push(Math.min(replace, (above[column + 1] ?? 0) + 1, (costs[column] ?? 0) + 1));
    }
    above = costs;
  }
  return above[other.length] ?? 0;
}
