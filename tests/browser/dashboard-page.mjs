// Reading the dashboard as an operator would.

/** The large figure of a fleet tile. */
export const figure = (page, name) => page.textContent(`[data-figure=${name}] .figure`)

/** The rows of a table, each as its visible text by column heading. */
export function rows(page, id) {
  return page.evaluate((id) => {
    const body = document.getElementById(id)
    const headings = [...body.parentElement.querySelectorAll('th')].map((heading) => heading.textContent)
    return [...body.rows].map((row) => Object.fromEntries([...row.cells].map((cell, at) => [headings[at], cell.innerText.trim()])))
  }, id)
}
