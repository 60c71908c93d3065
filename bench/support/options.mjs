// A suite's command line.
import { parseArgs } from 'node:util'

const COMMON = {
  rounds: { default: '3', help: 'How many runs each median is taken over' },
  scale: { default: '1', help: 'Multiplies the number of requests, for a quick check' },
  env: { multiple: true, default: [], help: 'NAME=VALUE for Sidefetch alone. May be repeated.' },
  attach: { help: "A shell command to run while Sidefetch is measured, with $PID set: 'perf record -g -p $PID'" },
  json: { help: 'A file to write the figures to' },
}

function refuse(message) {
  console.error(message)
  process.exit(2)
}

function parse(flags) {
  const options = Object.fromEntries(Object.entries(flags).map(([name, flag]) => [name, { type: 'string', ...flag }]))
  try {
    return parseArgs({ options: { ...options, help: { type: 'boolean' } } }).values
  } catch (error) {
    refuse(error.message)
  }
}

function printHelp(flags) {
  for (const [name, flag] of Object.entries(flags)) {
    console.log(`--${name.padEnd(10)} ${flag.help}${flag.default?.length ? ` [default: ${flag.default}]` : ''}`)
  }
  process.exit(0)
}

const setting = (text) => text.match(/^(\w+)=(.*)$/s)?.slice(1) ?? refuse(`--env takes NAME=VALUE, not ${text}`)

/** A flag that picks some of the keys of `table`, by default all. Its value is read as a list. */
export function someOf(table) {
  const choices = Object.keys(table)
  return { choices, default: choices.join(','), help: 'Which to run, with commas between' }
}

/** The values of the common flags and the suite's `own`, with `scaled(count)`. */
export function readOptions(own) {
  const flags = { ...COMMON }
  for (const [name, flag] of Object.entries(own)) flags[name] = { ...COMMON[name], ...flag }
  const values = parse(flags)
  if (values.help) printHelp(flags)

  for (const [name, { choices }] of Object.entries(flags).filter(([, flag]) => flag.choices)) {
    values[name] = values[name].split(',').filter(Boolean)
    const unknown = values[name].find((choice) => !choices.includes(choice))
    if (unknown) refuse(`--${name}: ${unknown} is not one of ${choices.join(', ')}`)
  }
  const [rounds, scale] = [Number(values.rounds), Number(values.scale)]
  if (!(Number.isInteger(rounds) && rounds > 0)) refuse('--rounds takes a whole number above 0')
  if (!(Number.isFinite(scale) && scale > 0)) refuse('--scale takes a number above 0')
  return { ...values, rounds, scale, env: Object.fromEntries(values.env.map(setting)), scaled: (count) => Math.ceil(count * scale) }
}
