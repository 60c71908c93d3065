// The printed ledger, and the verdict.

const EXAMPLES = 3

function lines({ ledger, fleet, memory, leftInQueue }) {
  const entries = (test) => ledger.where(test)
  const untold = (entry) => entry.hasPage && !entry.pageHeard
  const longLived = fleet.members.filter((member) => !fleet.mortal.includes(member))
  const figure = (label, count) => ({ label, count })
  const promise = (label, cases) => ({ label, count: cases.length, cases, isPromise: true })
  return [
    figure('sent, persistent and confirmed', entries((entry) => entry.confirmed).length),
    figure('  published again for want of a confirm', entries((entry) => entry.publishes > 1).length),
    figure('answered at once by a stored record', entries((entry) => entry.answeredAtOnce).length),
    figure('hinted', entries((entry) => entry.hintedAt).length),
    figure('  further hints for the same request', ledger.hints - entries((entry) => entry.hintedAt).length),
    figure('  with a record that a memcached restart then wiped', entries((entry) => entry.hintedAt && !entry.found && entry.wiped).length),
    figure('stored, but the hint died with a worker while hints were down', entries((entry) => !entry.hintedAt && entry.stranded).length),
    promise('lost', entries((entry) => !entry.hintedAt && !entry.stranded && !entry.answeredAtOnce)),
    promise('wrong bodies', entries((entry) => entry.wrong)),
    promise('hints before their record', entries((entry) => entry.hintedAt && !entry.found && !entry.wiped)),
    { label: 'left in the queue', count: leftInQueue, isPromise: true },
    figure('URLs', ledger.urlsCalled),
    figure('calls', ledger.calls),
    figure('repeated calls', ledger.repeats),
    promise('  with no fault since the call before', ledger.needlessRepeats),
    figure('pages on a socket', entries((entry) => entry.hasPage).length),
    figure('  hinted by their gateway', entries((entry) => entry.pageHeard).length),
    figure('  and then given their answer by it', entries((entry) => entry.pageAnswered).length),
    figure('  not hinted: no hint, or a gateway cut off from the bus', entries((entry) => untold(entry) && ledger.pageMayMiss(entry)).length),
    promise('  not hinted, for no such reason', entries((entry) => untold(entry) && !ledger.pageMayMiss(entry))),
    promise('processes that crashed', fleet.crashes().map((life) => life.log.slice(-2000))),
    promise('processes whose memory grew', longLived.map(memory.growth).filter(({ isFlat }) => !isFlat)),
  ]
}

/** Prints the ledger, and returns whether every promise was kept. */
export function report(run) {
  const all = lines(run)
  const broken = all.filter(({ isPromise, count }) => isPromise && count > 0)
  const struck = run.ledger.faults.map(({ name }) => name)
  const row = (label, count, note = '') => console.log(`${label.padEnd(64)}${count.toLocaleString('en').padStart(9)}${note}`)

  console.log('\nFaults')
  for (const name of new Set(struck.toSorted())) row(name, struck.filter((each) => each === name).length)
  console.log(`\nPeak resident MiB (${run.fleet.mortal.map(({ name }) => name).join(' and ')} get replaced)\n${run.memory.table()}`)
  console.log('\nLedger')
  for (const line of all) row(line.label, line.count, broken.includes(line) ? '  BROKEN' : line.isPromise ? '  ok' : '')
  for (const { label, cases = [] } of broken) {
    for (const example of cases.slice(0, EXAMPLES)) console.log(`\n${label.trim()}: ${JSON.stringify(example)}`)
  }
  console.log(broken.length > 0 ? '\nA promise was broken.' : '\nEvery promise was kept.')
  return broken.length === 0
}
