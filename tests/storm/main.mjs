// The commands `bin/soak storm` and `bin/soak loads`.
import { parseArgs } from 'node:util'
import { times } from '../support/wait.mjs'
import { BACKENDS } from './backends.mjs'
import { judge } from './judge.mjs'
import { LOADS } from './loads.mjs'
import { runPlan } from './run.mjs'
import { stormPlan } from './storm.mjs'

const USAGE = `Usage: bin/soak storm [--seeds 1-20] [--backend NAME,...] [--verbose]
       bin/soak loads [--only NAME,...] [--backend NAME,...] [--verbose]

Runs bad hosts and bad callers beside healthy traffic, under the default settings. It prints a line of
figures for each run, with ! on those that break a promise, and exits 1 if any did.

  --seeds    Seeds and ranges of them, such as 1-5,9.
  --only     Some of: ${Object.keys(LOADS).join(', ')}.
  --backend  Some of: ${Object.keys(BACKENDS).join(', ')}. By default, each in turn.
  --verbose  Also prints each run's ingredients, and why each figure is broken.

SIDEFETCH_BIN names the binary; without it the release binary is built.`

function chosen(flag, text, table) {
  const names = text?.split(',') ?? Object.keys(table)
  for (const name of names) if (!Object.hasOwn(table, name)) throw new Error(`--${flag} does not know "${name}"`)
  return names.map((name) => [name, table[name]])
}

function seedsIn(range) {
  const [, first, last = first] = range.match(/^(\d{1,9})(?:-(\d{1,9}))?$/) ?? []
  if (!(Number(first) <= Number(last))) throw new Error(`--seeds takes seeds and ranges such as 1-5,9, not "${range}"`)
  return times(last - first + 1, (index) => Number(first) + index)
}

function readOptions([command, ...args]) {
  const [text, flag] = [{ type: 'string' }, { type: 'boolean' }]
  const options = { [command === 'storm' ? 'seeds' : 'only']: text, backend: text, verbose: flag, help: flag }
  try {
    const { seeds = '1-20', only, backend, verbose, help } = parseArgs({ args, options }).values
    if (help) {
      console.log(USAGE)
      process.exit(0)
    }
    const plans = command === 'storm' ? seeds.split(',').flatMap(seedsIn).map((seed) => [`seed ${seed}`, stormPlan(seed)]) : chosen('only', only, LOADS)
    return { plans, backends: chosen('backend', backend, BACKENDS), verbose }
  } catch (error) {
    console.error(`${error.message}\n\n${USAGE}`)
    process.exit(2)
  }
}

// Stands in for a test's context, which is what a deployment ends with.
async function verdictOn(backend, plan) {
  const hooks = []
  const errors = []
  const note = (error) => void errors.push(error.message)
  const run = await runPlan({ after: (hook) => hooks.push(hook), diagnostic: console.error }, backend, plan).catch(note)
  for (const hook of hooks.reverse()) await Promise.resolve().then(hook).catch(note)
  if (!run) return { figures: 'did not finish', broken: errors, faults: errors }
  const faults = [...run.faults, ...errors]
  return { ...judge({ ...run, faults }), faults }
}

const { plans, backends, verbose } = readOptions(process.argv.slice(2))
const rounded = (_, value) => (typeof value === 'number' ? Number(value.toFixed(1)) : value)
let isKept = true
for (const [backendName, backend] of backends) {
  for (const [name, plan] of plans) {
    const began = performance.now()
    const { figures, broken, faults } = await verdictOn(backend, plan)
    const seconds = Math.round((performance.now() - began) / 1000)
    const line = [figures, `${seconds}s`, ...faults.map((fault) => `!${fault}`)].join(' | ')
    console.log(`${broken.length > 0 ? 'BROKEN' : 'ok    '} ${backendName.padEnd(8)} ${name.padEnd(18)} ${line}`)
    if (verbose) {
      for (const [{ name }, sizes, at = 0] of plan.parts) console.log(`    at ${at.toFixed(1)} s, ${name} ${JSON.stringify(sizes, rounded)}`)
      for (const why of broken.filter((why) => !faults.includes(why))) console.log(`    ! ${why}`)
    }
    isKept &&= broken.length === 0
  }
}
process.exit(isKept ? 0 : 1)
