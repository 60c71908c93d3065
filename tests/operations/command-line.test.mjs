import assert from 'node:assert/strict'
import fs from 'node:fs'
import { describe, test } from 'node:test'
import { sidefetch } from '../support/binary.mjs'
import { root, run, scratchDir } from '../support/processes.mjs'

const COMMANDS = ['worker', 'gateway', 'serve', 'demo', 'get', 'explain', 'doctor', 'completions']

async function output(args, env) {
  const { code, stdout, log } = await sidefetch(args, env)
  assert.equal(code, 0, log)
  return stdout
}

describe('the command line', () => {
  test('--help describes every command', async () => {
    const help = await output(['--help'])

    for (const command of COMMANDS) assert.match(help, new RegExp(`^  ${command} +[A-Z]`, 'm'))
  })

  test("a command's --help gives each flag's variable and default, and never a variable's value", async () => {
    const help = (await output(['worker', '--help'], { SIDEFETCH_SECRET: 'the-secret-is-a-canary' })).replace(/\s+/g, ' ')

    assert.match(help, /--concurrency <VALUE> [^[]+\[env: SIDEFETCH_CONCURRENCY\] \[default: 1000\]/)
    assert.match(help, /\[env: AMQP_URL or CLOUDAMQP_URL or RABBITMQ_URL\]/)
    assert.doesNotMatch(help, /canary/)
  })

  test("--version is the crate's", async () => {
    const [, version] = fs.readFileSync(`${root}/Cargo.toml`, 'utf8').match(/^version = "(.+)"$/m)

    assert.equal(await output(['--version']), `sidefetch ${version}\n`)
  })

  test('a mistyped command exits 2 and suggests the right one', async () => {
    const { code, stderr } = await sidefetch(['docter'])

    assert.equal(code, 2)
    assert.match(stderr, /'doctor'/)
  })

  test('bash completes commands and flags', async () => {
    const script = `${scratchDir('completions')}/sidefetch.bash`
    fs.writeFileSync(script, await output(['completions', 'bash']))
    async function complete(...words) {
      const press = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _sidefetch sidefetch "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}"'
      return (await run(['bash', '-c', `source "$SCRIPT"; ${press}`, 'bash', 'sidefetch', ...words], { env: { PATH: process.env.PATH, SCRIPT: script } })).log.trim()
    }

    assert.equal(await complete('doc'), 'doctor')
    assert.equal(await complete('worker', '--concurr'), '--concurrency')
  })

  test('the completions for zsh and fish name every command, even when a setting is bad', async () => {
    for (const shell of ['zsh', 'fish']) {
      const script = await output(['completions', shell], { SIDEFETCH_TIMEOUT: 'soon' })
      assert.deepEqual([...COMMANDS, 'amqp-url'].filter((word) => !script.includes(word)), [])
    }
  })
})
