// Ruby, Puma and the example app, for the tests and the benchmark.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { openPage } from '../support/browser.mjs'
import { freePort, listening } from '../support/ports.mjs'
import { root, run, scratchDir, start } from '../support/processes.mjs'

export const gemDir = `${root}/clients/ruby`
export const exampleDir = `${root}/examples/rails`

/** Only what Ruby needs is inherited, so that a developer's AMQP_URL or proxy reaches no test. */
export function rubyEnv(env) {
  const { PATH, HOME, GEM_HOME, GEM_PATH } = process.env
  return { PATH, HOME, GEM_HOME, GEM_PATH, LANG: 'C.UTF-8', ...env }
}

/** Runs one directory of the gem's tests, in a process of its own. */
export async function minitest(t, suite, env, ...options) {
  const load = `Dir["test/${suite}/*_test.rb"].each { |file| require "./#{file}" }`
  // Rails's Minitest plugin would load Rails.
  const { code, log } = await run(['ruby', '-Ilib', '-Itest', '-e', load, '--', '--no-plugins', ...options], { cwd: gemDir, env: rubyEnv(env), seconds: 150 })
  assert.equal(code, 0, log)
  const summary = log.match(/^[1-9]\d* runs, .* 0 skips$/m)
  assert.ok(summary, log)
  t.diagnostic(summary[0])
}

/** Starts the server that `command(port)` gives, until `t` ends. Gives the process, with `url`. */
export async function server(t, command, { cwd = exampleDir, env } = {}) {
  const port = await freePort()
  const child = start(command(port), { cwd, env: rubyEnv({ PORT: port, ...env }) })
  t.after(() => child.kill())
  await child.until(`${child.name} listens`, () => listening(port), 90)
  return Object.assign(child, { url: `http://127.0.0.1:${port}` })
}

/** The example's sample services. `calls(text)` counts the calls whose URL holds `text`. */
export async function sampleServices(t) {
  const command = (port) => ['puma', '--config', '-', '--threads', '0:64', '--bind', `tcp://127.0.0.1:${port}`, 'services/config.ru']
  const services = await server(t, command)
  const calls = async (text) => (await (await fetch(`${services.url}/calls`)).json()).filter((url) => url.includes(text)).length
  return Object.assign(services, { calls })
}

/** Settings that give the example a Gemfile.lock of its own, since one that another Ruby left would not do. */
export function exampleBundle() {
  const BUNDLE_GEMFILE = `${scratchDir('bundle')}/Gemfile`
  fs.writeFileSync(BUNDLE_GEMFILE, `eval_gemfile ${JSON.stringify(`${exampleDir}/Gemfile`)}\n`)
  return { BUNDLE_GEMFILE }
}

/** The example app in production mode, by default on two forked workers. */
export async function exampleApp(t, env) {
  const app = await server(t, () => ['puma'], { env: { RAILS_ENV: 'production', ...exampleBundle(), ...env } })
  await app.until('the app answers', async () => (await fetch(app.url)).ok, 90)
  return app
}

/**
 * The example app and its sample services, on a gateway that is already running. `settings` are SIDEFETCH_URL,
 * SIDEFETCH_APP_ID, SIDEFETCH_KEY and SIDEFETCH_SECRET. Gives the app, with `services`, which are on loopback.
 */
export async function exampleOnGateway(t, settings) {
  const services = await sampleServices(t)
  return Object.assign(await exampleApp(t, { ...settings, SERVICES_URL: services.url }), { services })
}

/** A new visitor's page. `polls` lists its polls, and `problems` also gets any dialog that a script opens. */
export async function visitor(t, browser) {
  const page = await openPage(t, browser)
  page.polls = []
  page.on('request', (request) => new URL(request.url()).pathname === '/sidefetch' && page.polls.push(request))
  page.on('dialog', (dialog) => {
    page.problems.push(`dialog: ${dialog.message()}`)
    return dialog.dismiss()
  })
  page.filled = () => page.waitForFunction(() => !document.querySelector('[data-sidefetch-token]'))
  return page
}

/** The tokens of the holes in `html`. */
export const tokensIn = (html) => [...html.matchAll(/data-sidefetch-token="([^"]+)"/g)].map(([, token]) => token)

/** The cookies that a response set, as a request header. */
export const cookiesOf = (response) => response.headers.getSetCookie().map((cookie) => cookie.split(';')[0]).join('; ')
