// Hears every hint and looks for its record, on connections that no proxy disturbs.

const RECORDS_A_READ = 100

export class Witness {
  #fleet
  #ledger
  #unchecked = []
  #turn = Promise.resolve()

  constructor(fleet, ledger) {
    this.#fleet = fleet
    this.#ledger = ledger
  }

  /** Resolves once it is listening. */
  listen() {
    return this.#fleet.backend.listen((channel) => this.#hear(channel))
  }

  #hear(channel) {
    const entry = this.#ledger.entries.get(channel)
    this.#ledger.hints++
    if (entry.hintedAt) return
    entry.hintedAt = Date.now()
    if (this.#unchecked.push(entry) > 1) return
    this.#inTurn(async () => {
      const entries = this.#unchecked.splice(0)
      await this.#mark(entries, 'found')
      for (const checked of entries) this.#ledger.open.delete(checked)
    })
  }

  /** Sets `flag` on each open entry that has a record now, and then runs `action` before any more hints are checked. */
  markStored(flag, action = () => {}) {
    return this.#inTurn(() => this.#mark([...this.#ledger.open], flag).then(action))
  }

  /** Resolves once every hint heard so far has been checked. */
  caughtUp() {
    return this.#turn
  }

  #inTurn(step) {
    return (this.#turn = this.#turn.then(step))
  }

  async #mark(entries, flag) {
    for (let first = 0; first < entries.length; first += RECORDS_A_READ) {
      const batch = entries.slice(first, first + RECORDS_A_READ)
      const records = await this.#fleet.backend.records(this.#fleet, batch)
      for (const [index, entry] of batch.entries()) {
        if (!records[index]) continue
        entry[flag] = true
        this.#ledger.noteAnswer(entry, records[index])
      }
    }
  }
}
