# frozen_string_literal: true

class ForecastsController < ActionController::API
  def show
    result = Sidefetch.get(Services.url("/forecast", city: params[:city].to_s), ticket: params[:ticket])
    forecast = Services.json(result) if result.ok?
    return render json: forecast if forecast

    result.pending? ? render(json: result, status: :accepted) : head(:bad_gateway)
  end
end
