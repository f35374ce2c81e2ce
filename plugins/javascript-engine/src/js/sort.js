// Sorts as Node does when the function that compares is careless, as `(a, b) => a > b ? 1 : -1` is about ties.
// Node asks only whether a later element is less than an earlier one, and so does this merge sort.

export function installSort() {
  const nativeSort = Array.prototype.sort;
  /** @param {(a: unknown, b: unknown) => number} [compare] */
  Array.prototype.sort = function sort(compare) {
    if (typeof compare !== "function") return nativeSort.call(this, compare);
    /** @type {unknown[]} */
    const present = Array.prototype.filter.call(this, () => true);
    const sorted = mergeSort(present.filter((element) => element !== undefined), compare);
    // What is undefined goes last, and the holes after that.
    for (let at = 0; at < this.length; at++) {
      if (at < present.length) this[at] = sorted[at];
      else delete this[at];
    }
    return this;
  };
  /** @param {(a: unknown, b: unknown) => number} [compare] */
  Array.prototype.toSorted = function toSorted(compare) {
    return Array.from(this).sort(compare);
  };
}

/**
 * @param {unknown[]} from
 * @param {(a: unknown, b: unknown) => unknown} compare
 */
function mergeSort(from, compare) {
  const length = from.length;
  let to = from.slice();
  for (let width = 1; width < length; width *= 2) {
    for (let at = 0; at < length; ) {
      const middle = Math.min(at + width, length), end = Math.min(middle + width, length);
      let left = at, right = middle;
      while (left < middle && right < end) {
        const order = compare(from[right], from[left]);
        if (typeof order === "boolean") throw new TypeError("sort needs a function that returns a number, such as a - b");
        if (Number.isNaN(order)) throw new TypeError("sort's function returned NaN: an element lacks what it compares");
        to[at++] = /** @type {number} */ (order) < 0 ? from[right++] : from[left++];
      }
      while (left < middle) to[at++] = from[left++];
      while (right < end) to[at++] = from[right++];
    }
    [from, to] = [to, from];
  }
  return from;
}
