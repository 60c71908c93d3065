// Runs the test files in the given files and directories, with one RabbitMQ for them to share.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { sharedAmqpUrl } from './rabbitmq.mjs'

function testFiles(place) {
  if (!fs.statSync(place).isDirectory()) return [place]
  return fs.readdirSync(place, { recursive: true }).filter((name) => name.endsWith('.test.mjs')).map((name) => path.join(place, name))
}

const flags = process.argv.slice(2).filter((argument) => argument.startsWith('--'))
const files = process.argv.slice(2).filter((argument) => !flags.includes(argument)).flatMap(testFiles)
if (files.length === 0) throw new Error('no test files found')

const env = { ...process.env, TEST_AMQP_URL: await sharedAmqpUrl() }

async function passes(some, atOnce) {
  if (some.length === 0) return true
  const options = ['--test', `--test-concurrency=${atOnce}`, '--test-timeout=300000', '--test-reporter=spec', ...flags]
  const runner = spawn(process.execPath, [...options, ...some], { env, stdio: 'inherit' })
  process.on('exit', () => runner.kill())
  const [code] = await once(runner, 'exit')
  return code === 0
}

// Most tests wait on timeouts and leases, so more files than cores run at once. Those that keep up a rate run alone.
const alone = files.filter((file) => file.endsWith('.alone.test.mjs'))
const results = [await passes(alone, 1), await passes(files.filter((file) => !alone.includes(file)), 3)]
process.exit(results.every(Boolean) ? 0 : 1)
