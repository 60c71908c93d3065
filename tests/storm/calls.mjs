// The count of calls that services got.

/** Each URL may be called once, and once more for each fault that its service committed. */
export class Calls {
  #left = new Map()
  total = 0
  /** The URL of each call that no fault accounts for. */
  repeated = []

  note({ host, path }) {
    const left = this.#left.get(host + path) ?? 1
    if (left === 0) this.repeated.push(host + path)
    else this.#left.set(host + path, left - 1)
    this.total++
  }

  /** Accounts for one more call like this one. */
  excuse({ host, path }) {
    this.#left.set(host + path, this.#left.get(host + path) + 1)
  }
}
