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

// Most tests wait on timeouts and leases, so more files than cores run at once.
const options = ['--test', '--test-concurrency=3', '--test-timeout=300000', '--test-reporter=spec', ...flags]
const env = { ...process.env, TEST_AMQP_URL: await sharedAmqpUrl() }
const runner = spawn(process.execPath, [...options, ...files], { env, stdio: 'inherit' })
process.on('exit', () => runner.kill())
const [code] = await once(runner, 'exit')
process.exit(code ?? 1)
