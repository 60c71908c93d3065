# frozen_string_literal: true

Rails.application.routes.draw do
  root "pages#home"
  %w[quotes previews rates weather speeds nested].each { |page| get page, to: "pages##{page}" }
  resources :orders, only: :index
  resource :session, only: %i[new create destroy]
  resource :forecast, only: :show
  get "compare/inline", to: "comparisons#inline"
  get "compare/sidefetch", to: "comparisons#through_sidefetch"
  get "turbo.js", to: ->(_env) { [200, { "content-type" => "text/javascript" }, [File.read(TURBO_SCRIPT)]] }
end
