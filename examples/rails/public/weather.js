// A JavaScript client of ForecastsController.
/* global Sidefetch */
{
  let watch

  async function showForecast(form, output) {
    const query = new URLSearchParams(new FormData(form))
    const asked = (output.dataset.asked = String(query))

    // Resolves to the way to wait, or to nothing once there is something to show.
    async function ask() {
      const response = await fetch(`${form.action}?${query}`)
      const answer = await response.json()
      if (output.dataset.asked !== asked) return undefined
      if (response.status === 202) {
        query.set('ticket', answer.ticket)
        return answer
      }
      output.textContent = response.ok ? `${answer.city}: ${answer.celsius} °C` : 'There is no forecast right now.'
      return undefined
    }

    watch?.stop()
    output.textContent = 'Asking…'
    const pending = await ask()
    if (pending) watch = Sidefetch.watch({ ...pending.connection, channel: pending.channel, poll: async () => !!(await ask()) })
  }

  document.addEventListener('submit', (event) => {
    if (event.target.id !== 'weather') return
    event.preventDefault()
    showForecast(event.target, document.getElementById('forecast'))
  })
}
